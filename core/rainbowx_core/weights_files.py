"""What a file of weights says of itself, so that it can be loaded away from its run folder."""

from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy

from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Weights
from rainbowx_core.run_folder import FORMAT, read_metadata
from rainbowx_core.settings import NETWORK_KEYS, Settings
from rainbowx_core.spec import Spec

KEY = "network"


class _Format(msgspec.Struct):
    format: int


class _Description(_Format):
    settings: dict[str, dict[str, Any]]
    spec: Spec


def describe_network(settings: Settings, spec: Spec) -> dict[str, str]:
    """Metadata. The file may be handed on, so it holds none of the environment's arguments, and no path."""
    tables = {
        section: {key: value for key, value in table.items() if f"{section}.{key}" in ("env.id", *NETWORK_KEYS)}
        for section, table in settings.to_tables().items()
        if section in ("env", "agent")
    }
    return {KEY: msgspec.json.encode(_Description(FORMAT, tables, spec)).decode()}


def labelled(weights: Weights, network: dict[str, str], **facts: float) -> bytes:
    """Broadcast weights, as a file."""
    facts |= {"env_steps": weights.stamp.env_steps, "updates": weights.stamp.updates}
    metadata = network | {name: str(value) for name, value in facts.items()}
    return safetensors.numpy.save(safetensors.numpy.load(weights.tensors), metadata)


def read_network(path: Path) -> tuple[Settings, Spec] | None:
    """None for a file that does not say."""
    if (text := read_metadata(path).get(KEY)) is None:
        return None
    try:
        if (number := msgspec.json.decode(text, type=_Format).format) > FORMAT:
            raise RainbowxError(f"{path} has format {number}, from a newer rainbowx than this one.")
        description = msgspec.json.decode(text, type=_Description)
        return Settings.model_validate(description.settings), description.spec
    except (ValueError, msgspec.DecodeError) as error:
        raise RainbowxError(f"{path} is damaged: {error}") from error
