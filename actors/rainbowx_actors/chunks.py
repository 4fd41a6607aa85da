"""What a block holds for an agent with memory: a record of every frame, and each environment's state."""

import numpy as np

from rainbowx_agent.memory import Pasts
from rainbowx_core.records import Records


def make_chunks(
    columns: np.ndarray, positions: np.ndarray, transitions: np.ndarray, records: Records, pasts: Pasts
) -> tuple[np.ndarray, bytes]:
    """The records in the order of their frames, and the table of chunks. The arrays are a BlockBuilder's."""
    steps, truncated = transitions.shape[1], columns["truncated"]
    each = np.zeros(columns.shape, records.transition)
    each[:, :steps] = transitions
    each["frame"], each["history"] = positions, columns["history"]
    each["trained"][:, :steps] = ~columns["idle"][:, :steps]
    pasts.describe(columns["past"], each)

    finals = np.zeros(truncated.sum(), records.transition)
    finals["frame"], finals["history"] = positions[truncated] + 1, columns["history"][truncated] + 1
    pasts.describe(columns["final_past"][truncated], finals)

    table = np.zeros(len(columns), records.chunk)
    table["own"], table["ahead"] = ((1 + part).sum(1) for part in np.split(truncated, [steps], 1))
    table["state"] = columns["past"][:, 0, pasts.lead :]
    return np.insert(each.ravel(), np.flatnonzero(truncated) + 1, finals), table.tobytes()
