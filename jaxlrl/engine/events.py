"""What happens when an agent stops: one handler, for one run or for a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import lax

from jaxlrl.agents.abilities import Abilities
from jaxlrl.arrays import Flag
from jaxlrl.dp.solver import when
from jaxlrl.engine.rollout import Rollout, RunState

Method = Callable[[Rollout, RunState], RunState]
Test = Callable[[Rollout, RunState], Flag]


class Runs(Protocol):
    """The ways in which a driver calls the methods of `Rollout` on its runs."""

    def each(self, method: Callable[..., Any], *args: Any) -> Any:
        """Calls a cheap method on every run."""

    def where(self, wanted: Test, method: Method, runs: RunState) -> RunState:
        """Calls a dear method on the runs that want it."""

    def settle(self, runs: RunState) -> RunState:
        """Lets unsettled planners sweep. It may leave some for the next call, since none acts before it is settled."""


def handle_events(driver: Runs, can: Abilities, runs: RunState) -> RunState:
    """The model grows, the rule changes its bound, and the learner plans. A run that has not stopped is left."""
    runs = driver.each(Rollout.learn, runs)
    if can.refines:
        runs = driver.where(Rollout.must_refine, Rollout.refine, runs)
    runs = driver.each(Rollout.replan, runs)
    return driver.settle(runs) if can.plans else runs


class OneRun(NamedTuple):
    """The `Runs` of a single run: plain calls and loops."""

    rollout: Rollout

    def each(self, method: Callable[..., Any], *args: Any) -> Any:
        return method(self.rollout, *args)

    def where(self, wanted: Test, method: Method, runs: RunState) -> RunState:
        return when(wanted(self.rollout, runs), lambda run: method(self.rollout, run), runs)

    def settle(self, runs: RunState) -> RunState:
        return lax.while_loop(self.rollout.unsettled, self.rollout.sweep, runs)

    def ready(self, run: RunState) -> RunState:
        """Returns the run once its agent is ready to act."""
        return handle_events(self, self.rollout.job.agent.abilities, run) if self.rollout.has_events else run
