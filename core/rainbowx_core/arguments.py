"""Arguments for the user's constructors, in a form that TOML, JSON and msgpack all carry unchanged.

A value that one of them lacks, such as None, a tuple or infinity, is written as {"$python": its literal}.
"""

import ast
import math
from typing import Any

import numpy as np

TAG = "$python"


def parse_literal(text: Any) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        raise ValueError(
            "it must be made of numbers, text, truth values, None, lists, tuples and dictionaries. "
            "Anything else belongs inside a function that makes the environment"
        ) from None


def encode(value: Any) -> Any:
    """Raises ValueError for what could not be given back. What is encoded already stays as it is."""
    if isinstance(value, np.generic):
        value = value.item()
    if _is_tagged(value):
        parse_literal(value[TAG])
        return value
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, float):
        if math.isnan(value):
            raise ValueError("it must not be NaN")
        return value if math.isfinite(value) else {TAG: "1e999" if value > 0 else "-1e999"}
    if isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return encode({TAG: repr(value)})


def decode(value: Any) -> Any:
    if _is_tagged(value):
        return parse_literal(value[TAG])
    if isinstance(value, dict):
        return {key: decode(item) for key, item in value.items()}
    return [decode(item) for item in value] if isinstance(value, list) else value


def _is_tagged(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {TAG}
