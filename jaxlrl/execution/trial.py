"""Short runs on fixed inputs, by which programs are compared where their traces cannot be.

A real run will not do: its values tie, rounding breaks the ties, and the same code then acts differently on another
device. So a trial mixes a fixed random number into each pair's reward. It uses the real run's compiled program.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxlrl.dp.horizon import value_of_earning
from jaxlrl.engine.world import World
from jaxlrl.execution.batch import Batch, Call, Widths
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.groups import Group
from jaxlrl.experiment.results import Block
from jaxlrl.tasks import Tasks

SEEDS = np.arange(3)
MEASURES = {"optimal_return": "optimal return", "bound_checksum": "bound", "q_checksum": "Q", "reward": "reward"}
_STEPS = 1000  # Of each task.
_POINTS = 4  # Means over stretches of the lifetime.
_ROUNDING = 1e-6  # Of a value's size, for each step that it looks ahead.
_MOST_ROUNDING = 1e-3


class Trial(Batch):
    """A batch of trial runs."""

    dropped = ("sound", "settled")

    def __init__(self, experiment: Experiment, seeds: np.ndarray, cases: Sequence[int] | None = None) -> None:
        super().__init__(experiment, seeds, cases)
        self.skipped = max(experiment.schedule.episodes + _STEPS // -experiment.schedule.horizon, 0)

    def calls(self, widths: Widths) -> Iterator[Call]:
        """The runs of a call share a world, so those that assume different ranges of values get calls of their own."""

        def filled(group: Group, world: World, total: int) -> tuple[int, int]:
            """Threads that shared one group's few runs would wait for the same compilation."""
            room = widths(group, world, total)[0]
            return room, room

        for call in super().calls(filled):
            jobs: Any = call.jobs
            ahead = value_of_earning(1.0, jobs.gamma, self.experiment.schedule.horizon)
            ranges = np.stack([jobs.r_min, np.minimum(jobs.r_max, jobs.agent.v_max / ahead)], axis=1)
            for low, high in np.unique(ranges, axis=0):
                own = np.flatnonzero((ranges[: len(call.rows)] == (low, high)).all(axis=1))
                payoff = call.world.payoff
                noise = np.random.default_rng(0).uniform(min(low, high), high, payoff.shape[1:3])[..., None]
                world = call.world._replace(payoff=(payoff + noise.astype(payoff.dtype)) / 2)
                yield self._call(call.group, call.cases[own], call.rows[own], jobs.order[own], world, len(jobs.seed))

    def draw(self, variant: int, seed: int) -> Tasks:
        example = self.experiment.variants[variant].example
        return Tasks.from_mdps([example[0]] * self.experiment.schedule.num_tasks, reward_bounds=example.reward_bounds)

    def fill(self, call: Call, found: dict[str, np.ndarray]) -> None:
        kept = {name: found[name] for name in ("sound", "settled", "bound_checksum", "q_checksum", "reward")}
        super().fill(call, kept)


def answers(block: Block) -> dict[int, dict[str, Any]]:
    """Returns each case's measures, as lists [seed, stretch of the lifetime]."""
    found = {}
    for name in MEASURES:
        by_task = block.records[name].reshape(*block.records[name].shape[:3], -1).sum(axis=-1, dtype=np.float64)
        stretches = np.array_split(by_task, min(_POINTS, by_task.shape[2]), axis=2)
        found[name] = np.stack([stretch.mean(axis=2) for stretch in stretches], axis=2)
    return {case: {name: values[i].tolist() for name, values in found.items()} for i, case in enumerate(block.cases)}


def difference(stored: dict[str, Any], found: dict[str, Any], ahead: float) -> str | None:
    """Says how two cases' answers differ by more than rounding. One run may, since a tie can still occur."""
    phrases: dict[int, str] = {}
    share = min(_ROUNDING * ahead, _MOST_ROUNDING)
    for name, words in MEASURES.items():
        old, new = np.array(stored[name]), np.array(found[name])
        size = np.abs(stored["bound_checksum"] if name == "q_checksum" else old).max()
        for seed, point in np.argwhere(np.abs(old - new) > share * max(size, np.abs(old).max())):
            phrases.setdefault(seed, f"its {words} was {old[seed, point]:.7g} and is now {new[seed, point]:.7g}")
    return next(iter(phrases.values())) if len(phrases) > 1 else None
