#!/bin/sh
# Checks and times the CUDA path in under 9 minutes, with neither Ray nor a Redis server.
# Run it from the repository's root, with the project and pytest installed. Results go to $OUT.
out=${OUT:-runs}/gpu-$(date +%s)
status=0
run() { echo "== $*"; timeout "$@" || status=1; }

run 120 python -m pytest -q tests/test_cuda.py
run 45 python -m rainbowx bench learner --device cuda --seconds 5 --set learner.batch_size=512 --json
run 45 python -m rainbowx bench pipeline --device cuda --seconds 15 --json
run 290 python -m rainbowx train pong --device cuda --until-return 18 --minutes 4 --out "$out" --set checkpoint.replay=false
run 30 python -m rainbowx eval "$out" --episodes 8
cat "$out/summary.json"
exit $status
