"""One run, stepped by hand."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlrl import arguments
from jaxlrl.agents import Agent, Step
from jaxlrl.arguments import Array
from jaxlrl.dp.compilation import compiled, default_devices
from jaxlrl.dp.solver import when
from jaxlrl.engine.drivers import think
from jaxlrl.engine.lifetime import Job, Life, Plan, Run
from jaxlrl.engine.world import World
from jaxlrl.experiment.definition import define, parse_seeds
from jaxlrl.mdp import MDP
from jaxlrl.sequences import tasks_of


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
    ) -> None:
        sizes: dict[str, Any] = {"episodes": episodes, "horizon": horizon, "num_tasks": num_tasks, "order": order}
        experiment = define(agent, tasks, **sizes, restart=restart, trajectory=True)
        (group,), (tasks,), seeds = experiment.groups, experiment.variants, parse_seeds([seed])[0]
        self._pool = tasks_of(tasks, int(seeds[0]), group.sizes.num_tasks)
        order = np.arange(len(self._pool))[None] if group.drawn else experiment.picks(self._pool, seeds)
        self._plan, self._world = group.plan, group.world_of([self._pool])
        self._job = jax.tree.map(lambda stacked: stacked[0], group.jobs(np.zeros(1, int), seeds, order))
        self.task = 1
        """The number of the current task, from 1."""
        self._memory = self._call(_first_memory, None)
        self._run: Run = self._call(_begin, self._memory)

    def step(self, action: int | None = None) -> Step:
        """Takes one step, with the agent's action or the given one, and returns it."""
        forced = -1 if action is None else arguments.integer("action", action, 0, self.mdp.num_actions - 1)
        if self.finished:
            raise RuntimeError(f"task {self.task} is over; move on with go_to(task={self.task + 1})")
        at = int(self._run.clock.episode), int(self._run.clock.step)
        self._advance(self._plan.episodes, self.steps + 1, forced)
        state, taken, reward, arrival = (self.trajectory[name][at].item() for name in Step._fields[:4])
        return Step(state, taken, reward, arrival, bool(self.mdp.terminal[arrival]), self.steps)

    def go_to(self, task: int | None = None, episode: int = 0) -> Self:
        """Runs on until `episode` episodes of `task` (by default the current one) are over."""
        task = self.task if task is None else arguments.integer("task", task, 1, self._plan.num_tasks)
        episode = arguments.integer("episode", episode, 0, self._plan.episodes)
        if (task, episode, 0) < (self.task, self.episode, int(self._run.clock.step)):
            raise ValueError(f"that moment has passed: this is {self!r}; make a new Inspector to go back")
        while self.task < task:
            self._advance(self._plan.episodes)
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
        return int(self._run.clock.taken)

    @property
    def finished(self) -> bool:
        """Whether this task is over."""
        return self.episode == self._plan.episodes

    @property
    def state(self) -> int:
        """The state in which the agent acts next."""
        return int(self._run.clock.state)

    @property
    def mdp(self) -> MDP:
        """The current task."""
        return self._pool[self._job.order[self.task - 1]]

    @property
    def q(self) -> np.ndarray:
        """[S, A] the learner's table."""
        return np.array(self._run.tables["mind"]["learner"]["q"])

    @property
    def bound(self) -> np.ndarray:
        """[S, A] the transferred bound. It stops falling at a pair once that is known."""
        return np.array(self._run.tables["mind"]["bound"])

    @property
    def visits(self) -> np.ndarray:
        """[S, A] counts in this task."""
        return self._tally("visits")

    @property
    def known(self) -> np.ndarray:
        """[S, A] mask."""
        return self._tally("known")

    @property
    def rewards(self) -> np.ndarray:
        """[S, A] the learned model's rewards, NaN at unknown pairs."""
        return np.where(self.known, self._tally("reward"), np.nan)

    @property
    def transitions(self) -> np.ndarray:
        """[S, A, S] the learned model's probabilities, NaN at unknown pairs."""
        return np.where(self.known[..., None], self._pool.support.expand(self._tally("probability")), np.nan)

    @property
    def trajectory(self) -> dict[str, np.ndarray]:
        """This task's `state`, `action`, `reward` and `next_state` as [episode, step]: -1 or NaN if not taken."""
        return {name.removeprefix("step_"): np.asarray(x) for name, x in self._run.tables["trajectory"].items()}

    def __repr__(self) -> str:
        return (
            f"Inspector(task {self.task}, after {self.episode} episodes and {self.steps} steps, in state {self.state})"
        )

    def _tally(self, name: str) -> np.ndarray:
        return np.array(self._run.tables["mind"]["tally"][name])

    def _advance(self, episodes: int, steps: int = 2**32 - 1, forced: int = -1) -> None:
        self._run = self._call(
            _advance, self._memory, self._run, np.array([episodes, steps], np.uint32), np.int32(forced)
        )

    def _call(self, method: Callable[..., Any], *args: Any) -> Any:
        args = (self._world, self._job, np.uint32(self.task - 1), *args)
        return compiled(_on_life, (self._plan, method), args, default_devices()[0])(*args)


def _on_life(
    static: tuple[Plan, Any], kernel: Any, world: World, job: Job, task: Array, memory: Any, *args: Any
) -> Any:
    plan, method = static
    return method(Life(plan, world, job, task, memory), kernel, *args)


def _first_memory(life: Life, kernel: Any) -> Any:
    return life.first_memory()


def _begin(life: Life, kernel: Any) -> Run:
    return think(life, life.begin())


def _end(life: Life, kernel: Any, run: Run) -> Any:
    return life.end(run)[0]


def _advance(life: Life, kernel: Any, run: Run, limits: Array, forced: Array) -> Run:
    def one_step(run: Run) -> Run:
        changes, clock = life.step(run, jax.tree.map(jnp.squeeze, life.luck(run.clock, 1)), forced)
        return when(clock.pending, lambda run: think(life, run), life.commit(Run(run.tables, clock), changes))

    def before_limits(run: Run) -> Array:
        return (run.clock.episode < limits[0]) & (run.clock.taken < limits[1])

    return kernel(lambda run: lax.while_loop(before_limits, one_step, run), run)
