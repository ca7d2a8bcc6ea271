#!/usr/bin/env bash
# A server and its solvers on one machine. In the build folder: fleet.sh [JOBS [STEPS]]
set -euo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT

rm -f fleet/server.json  # It may tell the solvers that an earlier, shorter run is done.
for job in $(seq "${1:-4}"); do
  ./ginzburg_landau_served fleet "$job" &
done
trimtab serve "$(dirname "$0")/agent.yaml" --out fleet --resume --steps "${2:-40000}" \
  --set algorithm.train_every=1
wait
./ginzburg_landau_judge fleet
