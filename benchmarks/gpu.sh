#!/bin/sh
# Checks and times the CUDA path in about 8 minutes, with neither Ray nor a Redis server.
# Run it from the repository's root, with the project, pytest and pytest-xdist installed. Run folders go to $OUT.
# Tianshou is timed too, once installed: python benchmarks/peers/environments.py tianshou
out=${OUT:-runs}/gpu-$(date +%s)
tianshou=${PEERS:-.peers}/tianshou/bin/python
status=0
run() { echo "== $*"; timeout --kill-after 2 "$@" || status=1; }

run 90 python -m pytest -q -n 8 tests/learner/test_cuda.py
for batch in 128 512; do
  run 45 python -m rainbowx bench learner --device cuda --seconds 5 --set learner.batch_size=$batch --json
done
if [ -x "$tianshou" ]; then
  PEER_SECONDS=2 run 35 "$tianshou" benchmarks/peers/with_tianshou.py training 512 cuda no
else
  echo "== Tianshou is not installed, so it is not timed"
fi
run 50 python -m rainbowx bench pipeline --device cuda --seconds 15 --json
for seed in 101 102 103; do
  run 170 python -m rainbowx train pong --device cuda --until-return 18 --minutes 1.7 --seed $seed --out "$out/$seed"
done
grep -E 'wall_seconds|best_return|stop_reason' "$out"/*/summary.json
python benchmarks/peers/passed.py "$out"/*
exit $status
