# The prior and the noise are the testbed's own.
algorithm:
  name: thompson
  prior_sigma: 1
  noise_sigma: 1
run:
  steps: 1000
