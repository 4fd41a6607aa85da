"""Scores on Atari games after some minutes of training, with the default preset or another.

Usage: games.py MINUTES PRESET GAME... PRESET may be `default`.
"""

import sys
import tempfile

import rainbowx

SEED, EPISODES = 100, 16

if __name__ == "__main__":
    minutes, preset, *games = sys.argv[1:]
    settings = {"checkpoint.replay": False} | ({} if preset == "default" else {"run.preset": preset})
    for game in games:
        with tempfile.TemporaryDirectory() as out:
            run = rainbowx.train(game, out=out, seed=SEED, minutes=float(minutes), settings=settings, quiet=True)
            score = rainbowx.evaluate(out, episodes=EPISODES)
        low, high = score["confidence_interval"]
        print(f"{game}: {score['mean_return']:.1f} ({low:.1f} to {high:.1f}) after {run.env_steps:,} steps", flush=True)
