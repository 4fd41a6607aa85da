"""Stable-Baselines3."""

from importlib import import_module

import solving
import work
from torch import nn


def find_algorithm(name):
    return getattr(import_module("sb3_contrib" if name == "RecurrentPPO" else "stable_baselines3"), name)


work.main(*solving.jobs(find_algorithm, nn))
