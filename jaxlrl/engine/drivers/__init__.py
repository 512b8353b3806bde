"""Two orders in which to call the functions of `Rollout`. Both take some jobs and return records [run, task, ...].

Both hold a step's changes back and make them at the top of the next step. Every read of a table then follows the write
to it, so XLA updates the table in place, whatever a learner reads.
"""

from collections.abc import Callable
from typing import Any, Protocol

from jaxlrl.arrays import Index
from jaxlrl.engine.drivers import sequential, vmapped
from jaxlrl.engine.jobs import Job, Schedule
from jaxlrl.engine.records import Records
from jaxlrl.engine.world import World


class Driver(Protocol):
    """Each driver is a module with these functions. It answers for the size of its own calls."""

    def play(self, schedule: Schedule, kernel: Callable[..., Any], world: World, jobs: Job, count: Index) -> Records:
        """Returns the records of the jobs, of which the first `count` matter."""

    def at_once(self, device: Any) -> int:
        """Returns the most runs whose states are in memory together."""

    def room(self, schedule: Schedule, passed: int, own_tasks: bool, fitting: int) -> int:
        """Returns the most runs of one call, given the bytes that each passes and how many states fit `at_once`."""

    def share(self, schedule: Schedule, room: int, total: int, threads: int) -> int:
        """Returns how many of the `total` runs to give a call that has `room`."""


DRIVERS: dict[str, Driver] = {"sequential": sequential, "vmap": vmapped}
