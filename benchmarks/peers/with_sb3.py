"""Stable-Baselines3."""

import importlib

import solving
import stable_baselines3
import work


def solve(algorithm, *arguments):
    library = importlib.import_module("sb3_contrib") if algorithm == "RecurrentPPO" else stable_baselines3
    return solving.solve(library, algorithm, *arguments)


work.main(solve)
