"""One run, stepped by hand."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import lax

from jaxlrl import arguments
from jaxlrl.agents import Agent, Step
from jaxlrl.agents.changes import apply
from jaxlrl.arrays import Flag, Index
from jaxlrl.compilation import compiled, default_devices, program_digest
from jaxlrl.dp.model import Model
from jaxlrl.dp.solver import when
from jaxlrl.engine.events import OneRun
from jaxlrl.engine.jobs import Job, Schedule
from jaxlrl.engine.rollout import Rollout, RunState
from jaxlrl.engine.world import World
from jaxlrl.experiment.definition import define, parse_seeds
from jaxlrl.mdp import MDP


class Inspector:
    """Looks inside the run that `run` makes for one agent and seed. It takes `run`'s arguments of the same names.

    It starts before the first step of task 1 and only moves forward. Tables are NumPy copies, as of now.
    """

    def __init__(
        self,
        agent: Agent,
        tasks: Any,
        seed: int = 0,
        num_tasks: int | None = None,
        *,
        episodes: int,
        horizon: int,
        order: Any = None,
        restart: bool = False,
        continuing: bool = False,
    ) -> None:
        sizes: dict[str, Any] = {"episodes": episodes, "horizon": horizon, "num_tasks": num_tasks, "order": order}
        experiment = define(agent, tasks, **sizes, restart=restart, continuing=continuing, trajectory=True)
        (group,), (tasks,), seeds = experiment.groups, experiment.variants, parse_seeds([seed])[0]
        self._pool = tasks.for_seed(int(seeds[0]), group.sizes.num_tasks)
        order = np.arange(len(self._pool))[None] if group.drawn else experiment.picks(self._pool, seeds)
        self._schedule, self._world = group.schedule, group.world_of([self._pool])
        self._job = jax.tree.map(lambda stacked: stacked[0], group.jobs(np.zeros(1, int), seeds, order))
        self.task = 1
        """The number of the current task, from 1."""
        self._memory = self._call(_first_memory, None)
        self._run: RunState = self._call(_begin, self._memory)
        # Traced now, a user's parts are those of this moment, whenever they come to be compiled.
        later: dict[Any, Any] = {_advance: (np.zeros(2, np.uint32), np.int32(0)), _end: (), _model: ()}
        for method, rest in later.items() if self._schedule.code else ():
            program_digest(*self._program(method, self._memory, self._run, *rest))

    def step(self, action: int | None = None) -> Step:
        """Takes one step, with the agent's action or the given one, and returns it."""
        forced = -1 if action is None else arguments.integer("action", action, 0, self.mdp.num_actions - 1)
        if self.finished:
            raise RuntimeError(f"task {self.task} is over; move on with go_to(task={self.task + 1})")
        if action is not None and not self.mdp.available[self.state, forced]:
            raise ValueError(f"action {action} is forbidden in state {self.state}")
        at = int(self._run.clock.episode), int(self._run.clock.step)
        self._advance(self._schedule.episodes, self.steps + 1, forced)
        state, taken, reward, arrival = (self.trajectory[name][at].item() for name in Step._fields[:4])
        ends = bool(self.mdp.terminal[arrival]), self.steps, self.episode > at[0]
        return Step._make((state, taken, reward, arrival, *ends, None, self.state))

    def go_to(self, task: int | None = None, episode: int = 0) -> Self:
        """Runs on until `episode` episodes of `task` (by default the current one) are over."""
        task = self.task if task is None else arguments.integer("task", task, 1, self._schedule.num_tasks)
        episode = arguments.integer("episode", episode, 0, self._schedule.episodes)
        if (task, episode, 0) < (self.task, self.episode, int(self._run.clock.step)):
            raise ValueError(f"that moment has passed: this is {self!r}; make a new Inspector to go back")
        while self.task < task:
            self._advance(self._schedule.episodes)
            self._memory = self._call(_end, self._memory, self._run)
            self.task += 1
            self._run = self._call(_begin, self._memory)
        self._advance(episode)
        return self

    @property
    def episode(self) -> int:
        """How many episodes of this task are over."""
        return int(self._run.clock.episode)

    @property
    def steps(self) -> int:
        """How many steps of this task are over."""
        return int(self._run.clock.time)

    @property
    def finished(self) -> bool:
        """Whether this task is over."""
        return self.episode == self._schedule.episodes

    @property
    def state(self) -> int:
        """The state in which the agent acts next."""
        return int(self._run.clock.at)

    @property
    def mdp(self) -> MDP:
        """The current task."""
        return self._pool[self._job.order[self.task - 1]]

    @property
    def learner(self) -> dict[str, Any]:
        """The learner's whole state."""
        return jax.tree.map(np.array, self._run.agent.learner)

    @property
    def q(self) -> np.ndarray:
        """[S, A] the learner's table; for a learner over the horizon, that of the coming step."""
        q = np.array(self._run.agent.learner["q"])
        return q if self._run.agent.by_step is None else q[int(self._run.clock.step)]

    @property
    def bound(self) -> np.ndarray:
        """[S, A] the transferred bound. It stops falling at a pair once that is known."""
        return np.array(self._run.agent.bound)

    @property
    def visits(self) -> np.ndarray:
        """[S, A] counts in this task."""
        return np.array(self._call(_model, self._memory, self._run)[1])

    @property
    def known(self) -> np.ndarray:
        """[S, A] mask of the pairs with `n_known` samples or, for a learner with running counts, with any."""
        return np.array(self._model.known)

    @property
    def rewards(self) -> np.ndarray:
        """[S, A] the learned model's rewards, NaN at unknown pairs."""
        return np.where(self.known, self._model.reward, np.nan)

    @property
    def transitions(self) -> np.ndarray:
        """[S, A, S] the learned model's probabilities, NaN at unknown pairs."""
        return np.where(self.known[..., None], self._pool.support.expand(np.array(self._model.probability)), np.nan)

    @property
    def trajectory(self) -> dict[str, np.ndarray]:
        """This task's `state`, `action`, `reward` and `next_state` as [episode, step]: -1 or NaN if not taken."""
        return {name.removeprefix("step_"): np.asarray(x) for name, x in (self._run.trajectory or {}).items()}

    def __repr__(self) -> str:
        return (
            f"Inspector(task {self.task}, after {self.episode} episodes and {self.steps} steps, in state {self.state})"
        )

    @property
    def _model(self) -> Model:
        return self._call(_model, self._memory, self._run)[0]

    def _advance(self, episodes: int, steps: int = 2**32 - 1, forced: int = -1) -> None:
        self._run = self._call(
            _advance, self._memory, self._run, np.array([episodes, steps], np.uint32), np.int32(forced)
        )

    def _call(self, method: Callable[..., Any], *args: Any) -> Any:
        program = self._program(method, *args)
        return compiled(*program)(*program[2])

    def _program(self, method: Callable[..., Any], *args: Any) -> tuple[Any, Any, tuple[Any, ...], Any]:
        args = (self._world, self._job, np.uint32(self.task - 1), *args)
        return _on_rollout, (self._schedule, method), args, default_devices()[0]


def _on_rollout(
    static: tuple[Schedule, Any], kernel: Any, world: World, job: Job, task: Index, memory: Any, *args: Any
) -> Any:
    schedule, method = static
    return method(Rollout(schedule, world, job, task, memory), kernel, *args)


def _first_memory(rollout: Rollout, kernel: Any) -> Any:
    return rollout.first_memory()


def _begin(rollout: Rollout, kernel: Any) -> RunState:
    return OneRun(rollout).ready(rollout.begin())


def _end(rollout: Rollout, kernel: Any, run: RunState) -> Any:
    return rollout.end(run)[0]


def _model(rollout: Rollout, kernel: Any, run: RunState) -> tuple[Model, Any]:
    """Returns the model that the learner plans in, and the visits."""
    experience, frozen = rollout.learning().experience(run.agent), run.agent.frozen
    model = experience.counts.model if rollout.job.agent.abilities.plans_in_counts else experience.model
    return model, frozen and frozen.tally.visits


def _advance(rollout: Rollout, kernel: Any, run: RunState, limits: Index, forced: Index) -> RunState:
    def one_step(run: RunState) -> RunState:
        changes, clock = rollout.step(run, rollout.draws(run.clock, 1).entry(0), forced)
        return when(clock.pending, OneRun(rollout).ready, apply(run._replace(clock=clock), changes))

    def before_limits(run: RunState) -> Flag:
        return (run.clock.episode < limits[0]) & (run.clock.time < limits[1])

    return kernel(lambda run: lax.while_loop(before_limits, one_step, run), run)
