#!/bin/sh
# Checks and times the CUDA path in under 9 minutes, with neither Ray nor a Redis server.
# Run it from the repository's root, with the project, pytest and pytest-xdist installed. Run folders go to $OUT.
# Tianshou is timed too, once installed: python benchmarks/peers/environments.py tianshou
out=${OUT:-runs}/gpu-$(date +%s)
tianshou=${PEERS:-.peers}/tianshou/bin/python
status=0
run() { echo "== $*"; timeout --kill-after 2 "$@" || status=1; }

run 65 python -m pytest -q -n 5 tests/learner/test_cuda.py
run 45 python -m rainbowx bench learner --device cuda --seconds 5 --set learner.batch_size=512 --json
if [ -x "$tianshou" ]; then
  PEER_SECONDS=5 run 35 "$tianshou" benchmarks/peers/with_tianshou.py training 512 cuda no
else
  echo "== Tianshou is not installed, so it is not timed"
fi
run 40 python -m rainbowx bench pipeline --device cuda --seconds 15 --json
for seed in 101 102 103; do
  run 112 python -m rainbowx train pong --device cuda --until-return 18 --minutes 1.7 --seed $seed \
    --out "$out/$seed" --set checkpoint.replay=false
done
grep -E 'wall_seconds|best_return|stop_reason' "$out"/*/summary.json
python benchmarks/peers/passed.py "$out"/*
exit $status
