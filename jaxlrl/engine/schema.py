"""Every record of a run, declared once: its axes, and the option of `run` that asks for it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Record(NamedTuple):
    """Something that is recorded of each task of each run."""

    dims: tuple[str, ...] = ()
    """The axes after those of the run and the task."""
    option: str | None = None
    """None if it is always recorded."""


RECORDS = {
    "discounted_return": Record(("episode",)),
    "reward": Record(("episode",)),
    "step_state": Record(("episode", "step"), "trajectory"),
    "step_action": Record(("episode", "step"), "trajectory"),
    "step_reward": Record(("episode", "step"), "trajectory"),
    "step_next_state": Record(("episode", "step"), "trajectory"),
    "update_step": Record(("update",), "diagnostics"),
    "pairs_known": Record(("update",), "diagnostics"),
    "violation": Record(("state",), "audit"),
    "violation_rate": Record((), "audit"),
    "violation_depth": Record((), "audit"),
    "looseness": Record((), "audit"),
    "tightened": Record((), "audit"),
    "q_violation_rate": Record((), "audit"),
    "q_violation_depth": Record((), "audit"),
}
DRAWN = "draw_checksum"
"""Tells whether a seed meets the same fresh tasks again. It is stored, but is no part of the results."""
REGRETS = {"regret": ("optimal_return", "discounted_return"), "reward_regret": ("optimal_reward", "reward")}
"""Each is one record less another, and so is not stored."""
OF_TASKS = ("optimal_return", "optimal_reward", "task_index", DRAWN)
"""Records that depend on no agent."""
INTERNAL = ("sound", "settled", "q_checksum", "bound_checksum")
"""Numbers by which the library checks a run. They are no part of the results."""
NAMES = (*RECORDS, *OF_TASKS, *REGRETS, "agent", "seed", "task", "episode", "step", "state", "update", "case_id")
"""Of all variables and dimensions."""
UNUSED = "not_swept_for"
"""The attribute of a swept dimension that lists, as JSON, the agents whose results are repeated along it.

Each is a dict of its name and, where those are swept, the labels of its learner and rule.
"""

_MEASURE = Record(("update",), "diagnostics")
_MEASURES = 2  # A guess at how many a rule adds.


def dimensions(name: str) -> tuple[str, ...]:
    """Returns the axes of a record. One that is not declared here is a rule's own measure."""
    return () if name in OF_TASKS + INTERNAL else RECORDS.get(name, _MEASURE).dims


def sizes(lifetime: Mapping[str, Any], states: int, actions: int) -> dict[str, int]:
    """Returns the length of each axis, given `run`'s arguments by name."""
    bins = lifetime["episodes"] // lifetime["bin_size"]
    return {"episode": bins, "step": lifetime["horizon"], "state": states, "update": states * actions + 1}


def numbers(lifetime: Mapping[str, Any], states: int, actions: int) -> int:
    """Returns about how many numbers one run records of one task."""
    length = sizes(lifetime, states, actions)
    kept = (r for r in (*RECORDS.values(), *[_MEASURE] * _MEASURES) if r.option is None or lifetime[r.option])
    return len(INTERNAL) + sum(math.prod(length[dim] for dim in record.dims) for record in kept)


def blank(dtype: np.dtype) -> float:
    """Returns what stands where nothing was recorded."""
    return np.nan if dtype.kind == "f" else -1
