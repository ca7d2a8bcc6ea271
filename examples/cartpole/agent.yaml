algorithm: {name: ppo}
observation: {shape: [4], dtype: float64}
action: {discrete: 2}
seed: 0
run: {out: cartpole-logs, report_every: 5000}
