"""Published Atari scores. `data/SOURCES.md` gives their origin."""

import csv
from functools import cache
from pathlib import Path

_DATA = Path(__file__).with_name("data")
GAME_SETS = {
    "atari-5": ["battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"],
    "atari-57": [row["game"] for row in csv.DictReader((_DATA / "atari57_random_human.csv").read_text().splitlines())],
}


@cache
def published(game: str) -> dict[str, float]:
    """Those of `random`, `human`, `dqn` and `rainbow` that are known for the game."""
    scores: dict[str, float] = {}
    for path in _DATA.glob("*.csv"):
        for row in csv.DictReader(path.read_text().splitlines()):
            if row.pop("game") == game:
                scores |= {name: float(value) for name, value in row.items()}
    return scores


def human_normalised(game: str, score: float) -> float | None:
    """0 is random play and 1 is the human's score."""
    known = published(game)
    return (score - known["random"]) / (known["human"] - known["random"]) if "human" in known else None
