"""Stable-Baselines3."""

import solving
import stable_baselines3
import work


def solve(*arguments):
    return solving.solve(stable_baselines3, *arguments)


work.main(solve)
