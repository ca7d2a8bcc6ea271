#!/usr/bin/env bash
# Task 0 of the array is the server, and the others are solvers. They may start in any order, and
# each may be requeued. From the build folder, which every node must see:
#
#   sbatch PATH/TO/fleet.slurm PATH/TO/agent.yaml [STEPS]
#
#SBATCH --array=0-16
#SBATCH --ntasks=1
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
set -euo pipefail

if [ "$SLURM_ARRAY_TASK_ID" = 0 ]; then
  # With exec, the signal before the time limit reaches the server, which then saves.
  exec trimtab serve "$1" --out fleet --resume --steps "${2:-40000}" \
    --set algorithm.train_every=1 --listen "${LISTEN:-0.0.0.0}"
fi
# A requeued job takes new disturbances. A solver of several ranks would start with srun.
exec ./ginzburg_landau_served fleet $((SLURM_ARRAY_TASK_ID + 100 * ${SLURM_RESTART_COUNT:-0}))
