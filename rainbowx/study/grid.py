"""A study's file, and the runs that it describes: environments × variants × seeds."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rainbowx.prepare.asked import Asked, Values, flatten, read_toml, unused_keys, validate, without_limits
from rainbowx_actors.envs.source import find_source
from rainbowx_core.errors import RainbowxError, suggest
from rainbowx_dashboard.reports.published import GAME_SETS

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
MAX_RUNS = 100_000


class Study(msgspec.Struct, forbid_unknown_fields=True):
    environments: Annotated[list[str], msgspec.Meta(min_length=1)]
    agents: list[str] = []  # each is a variant
    variants: dict[str, dict[str, Any]] = {}  # settings, by label
    seeds: Annotated[int, msgspec.Meta(ge=1)] = 3
    serial: bool = False
    settings: dict[str, Any] = {}
    environment_settings: dict[str, dict[str, Any]] = {}  # by environment


@dataclass(frozen=True)
class Cell:
    """One run."""

    name: str  # of its folder
    label: str
    asked: Values
    serial: bool


def read_study(name: str) -> Study:
    """`name` is a file, or one of those shipped."""
    if name not in SHIPPED and not Path(name).exists():
        raise RainbowxError(f"No study or file is named '{name}'.{suggest(name, SHIPPED)} Try {', '.join(SHIPPED)}.")
    try:
        study = msgspec.convert(read_toml(SHIPPED.get(name, name)), Study)
    except msgspec.ValidationError as error:
        raise RainbowxError(f"{name} is not a study: {error}.") from None
    if unknown := study.environment_settings.keys() - _expanded(study.environments):
        raise RainbowxError(
            f"{name} has environment_settings for '{min(unknown)}', which is not among its environments."
        )
    return study


def _expanded(names: list[str]) -> list[str]:
    return list(dict.fromkeys(env for name in names for env in GAME_SETS.get(name, [name])))


def cells(study: Study, typed: Values) -> list[Cell]:
    """Seed by seed, so that a study that is cut short still compares everything. Checks every run's settings."""
    environments = _expanded(study.environments)
    variants = {env: _variants(study, env, typed) for env in environments}
    if sum(map(len, variants.values())) * study.seeds > MAX_RUNS:
        raise RainbowxError(f"A study has at most {MAX_RUNS:,} runs.")
    found: dict[str, Cell] = {}
    for seed in range(study.seeds):
        for env in environments:
            for label, (values, serial) in variants[env].items():
                name = "_".join(re.sub(r"[^\w.=+-]+", "-", part)[:100] for part in (env, label, f"seed-{seed}"))
                cell = Cell(name.lstrip(".-").lower(), label, values | {"env.id": env, "run.seed": seed}, serial)
                if found.setdefault(cell.name, cell) is not cell:
                    raise RainbowxError(f"Two runs would share the folder '{cell.name}'. Rename '{label}'.")
                if seed == 0:
                    find_source(validate(Asked(cell.asked).values, together=False).env)
    return list(found.values())


def _variants(study: Study, env: str, typed: Values) -> dict[str, tuple[Values, bool]]:
    """A variant's own settings win. It is not given those of the shared ones that it has no use for."""
    shared = without_limits(flatten(study.settings) | flatten(study.environment_settings.get(env, {})), typed) | typed
    if both := set(study.agents) & set(study.variants):
        raise RainbowxError(f"'{min(both)}' is both an agent and a variant.")
    tables = {agent: {"agent.name": agent} for agent in study.agents} | study.variants
    variants, used = {}, set()
    for label, table in (tables or {shared.get("agent.name", "default"): {}}).items():
        own = flatten({key: value for key, value in table.items() if key != "serial"})
        serial = table.get("serial", study.serial)
        if not isinstance(serial, bool):
            raise RainbowxError(f"In the variant '{label}', serial must be true or false.")
        if reserved := {"env.id", "run.seed"} & {*shared, *own}:
            raise RainbowxError(f"A study sets {min(reserved)} itself, from its environments and seeds.")
        unused = unused_keys(shared | own)
        inherited = {key: value for key, value in shared.items() if key not in unused and key not in own}
        variants[label] = inherited | own, serial
        used |= set(inherited)
    if idle := shared.keys() - used:
        raise RainbowxError(f"{min(idle)} would have no effect on any run of this study.")
    return variants
