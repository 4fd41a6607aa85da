"""A batched sum tree with eight children to a node, so that each level costs one cache line."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rainbowx_core.jit import compiled

FANOUT = 8
AHEAD = 24  # items


class SumTree:
    """Each sum is recomputed from its children, never adjusted, so rounding cannot build up."""

    def __init__(self, capacity: int) -> None:
        sizes = [capacity]
        while sizes[-1] > 1:
            sizes.append(-(-sizes[-1] // FANOUT))
        padded = [-(-size // FANOUT) * FANOUT for size in reversed(sizes)]
        self._starts = np.cumsum([0, *padded[:-1]])  # of each level, root first
        memory = np.zeros(sum(padded) + FANOUT)
        self._nodes = memory[-memory.ctypes.data % 64 // 8 :][: sum(padded)]  # starts on a cache line
        self.masses = self._nodes[self._starts[-1] :][:capacity]

    @property
    def total(self) -> float:
        return float(self._nodes[0])

    @property
    def nbytes(self) -> int:
        return self._nodes.nbytes

    def set(self, slots: np.ndarray, masses: np.ndarray) -> None:
        """Where a slot is named twice, the last mass wins."""
        self.masses[slots] = masses
        _sum_upwards(self._nodes, self._starts, slots.astype(np.int64))

    def find(self, targets: np.ndarray) -> np.ndarray:
        """The slot in which the running sum passes each target. It is never one without mass."""
        slots = np.zeros(len(targets), np.int64)
        _descend(self._nodes, self._starts, targets.astype(np.float64), slots)
        return slots


# Both loops take the whole batch one level at a time, and ask for each item's cache line ahead of its use.


def _define_prefetch(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading_data = map(cgutils.int32_t, (0, 3, 1))
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(prefetch, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *for_reading_data])

    return numba.void(numba.intp), emit


_prefetch: Any = intrinsic(_define_prefetch)


@compiled("void(f8[::1], i8[::1], i8[::1])")
def _sum_upwards(nodes: np.ndarray, starts: np.ndarray, positions: np.ndarray) -> None:
    count = len(positions)
    for level in range(len(starts) - 1, 0, -1):
        kept = 0
        for i in range(count):
            _prefetch(nodes.ctypes.data + 8 * (starts[level] + positions[min(i + AHEAD, count - 1)]))
            parent = positions[i] // FANOUT
            if kept == 0 or parent != positions[kept - 1]:
                positions[kept] = parent
                kept += 1
                first = starts[level] + parent * FANOUT
                total = 0.0
                for child in range(FANOUT):
                    total += nodes[first + child]
                nodes[starts[level - 1] + parent] = total
        count = kept


@compiled("void(f8[::1], i8[::1], f8[::1], i8[::1])")
def _descend(nodes: np.ndarray, starts: np.ndarray, targets: np.ndarray, positions: np.ndarray) -> None:
    for level in range(1, len(starts)):
        for i in range(len(targets)):
            _prefetch(nodes.ctypes.data + 8 * (starts[level] + positions[min(i + AHEAD, len(targets) - 1)] * FANOUT))
            first = starts[level] + positions[i] * FANOUT
            target, before, chosen, skipped = targets[i], 0.0, 0, 0.0
            for child in range(FANOUT):
                mass = nodes[first + child]
                take = (mass > 0) & (before <= target)  # the last such child, whatever rounding did to the target
                chosen = child if take else chosen
                skipped = before if take else skipped
                before += mass
            targets[i] = target - skipped
            positions[i] = positions[i] * FANOUT + chosen
