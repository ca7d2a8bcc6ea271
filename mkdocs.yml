site_name: Trimtab
site_description: Reinforcement learning that plugs into a loop somebody else owns.
use_directory_urls: false  # So that the built pages open from disk.
watch: [src]
exclude_docs: /hooks/

theme:
  name: material
  font: false  # The site loads nothing from elsewhere.
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks/github_markdown.py]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks/reference.py]
            docstring_options: {warn_missing_types: false}
            filters: public
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Home: index.md
  - tutorial.md
  - auto.md
  - from-a-controller.md
  - Describing a problem:
      - shapes-and-time.md
      - algorithms.md
      - actions.md
      - limits.md
      - goals.md
      - networks.md
      - pytorch.md
      - many-streams.md
      - teams.md
  - Training:
      - training.md
      - jax-environments.md
      - command-line.md
      - jobs.md
      - tuning.md
      - checkpoints.md
      - logged-data.md
      - learning-from-logs.md
      - pretraining.md
  - Solvers:
      - native.md
      - ginzburg-landau.md
      - mpi.md
      - serving.md
      - export.md
      - torchfort.md
  - Building on it:
      - extending.md
      - architecture.md
  - Algorithms:
      - algorithms/bandits.md
      - algorithms/tabular.md
      - algorithms/dqn.md
      - algorithms/a2c.md
      - algorithms/ppo.md
      - algorithms/td3.md
      - algorithms/sac.md
      - algorithms/nsac.md
      - algorithms/iql.md
      - algorithms/pdqn.md
  - Reference:
      - config.md
      - environments.md
      - errors.md
      - results.md
      - performance.md
      - glossary.md
  - API reference:
      - api/agents.md
      - api/algorithms.md
      - api/training.md
      - api/data.md
      - api/spaces.md
      - api/schedules.md
      - api/encoders.md
      - api/export.md
      - api/extend.md
      - api/errors.md
