"""An experiment: all that decides a seed's result, checked and spelt out as cases."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxlrl import arguments, planning
from jaxlrl.agents.agent import ROLES, Agent
from jaxlrl.dp.horizon import over_steps
from jaxlrl.engine import draws
from jaxlrl.engine.jobs import Schedule
from jaxlrl.experiment import axes
from jaxlrl.experiment.axes import Axis, Label
from jaxlrl.experiment.groups import Case, Group, sort_into_groups
from jaxlrl.experiment.results import Layout
from jaxlrl.sequences import TaskSequence, as_sequence
from jaxlrl.tasks import Tasks

MAX_CELLS = 100_000
MAX_SEEDS = 10_000_000
MAX_TASKS = 1_000_000
MAX_STEPS = 2**31 - 1  # In one task.


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """Build one with `define`, anew for each call: it holds what users' code gave when it was built."""

    agents: dict[str, Agent]
    grids: dict[str, list[Axis]]
    """The axes of each agent, with those of the tasks."""
    labels: dict[str, list[Label]]
    """Of each swept dimension."""
    variants: list[TaskSequence]
    """The tasks for each combination of the tasks' swept parameters."""
    cases: list[Case]
    schedule: Schedule
    unscored_tasks: int
    order: tuple[int, ...] | None

    @property
    def task_axes(self) -> list[Axis]:
        return _task_axes(self.grids)

    @property
    def task_labels(self) -> list[dict[str, Label]]:
        """Of each variant."""
        names, cells = [x.name for x in self.task_axes], itertools.product(*(x.labels for x in self.task_axes))
        return [dict(zip(names, cell, strict=True)) for cell in cells]

    @property
    def lifetime(self) -> dict[str, Any]:
        """The arguments of `run` that all cases share."""
        schedule = {name: value for name, value in self.schedule._asdict().items() if name != "code"}
        return schedule | {
            "num_tasks": self.schedule.num_tasks - self.unscored_tasks,
            "unscored_tasks": self.unscored_tasks,
            "order": self.order and list(self.order),
            "precision": arguments.float_type().name,
        }

    @functools.cached_property
    def layout(self) -> Layout:
        places = [(case.name, case.labels) for case in self.cases]
        shapes = [(tasks.example.num_states, tasks.example.num_actions) for tasks in self.variants]
        return Layout(places, self.labels, [axis.name for axis in self.task_axes], self.lifetime, shapes)

    @functools.cached_property
    def groups(self) -> list[Group]:
        return sort_into_groups(self.cases, self.variants, self.schedule)

    def with_agents(self, agents: dict[str, Agent]) -> "Experiment":
        """Returns the experiment with these agents under the names of its grids, and their cases."""
        cases = [case for name, agent in agents.items() for case in _cases(name, agent, self)]
        return dataclasses.replace(self, agents=agents, cases=cases)

    def picks(self, pool: Tasks, seeds: np.ndarray) -> np.ndarray:
        """Returns the tasks that the seeds meet, as [seed, task] indices into a pool."""
        order = self.order or draws.task_order(seeds, self.schedule.num_tasks, pool.probabilities)
        return np.broadcast_to(np.asarray(order, np.int32), (len(seeds), self.schedule.num_tasks))

    def optima(self, pool: Tasks) -> dict[str, np.ndarray]:
        """Returns [M] what an episode earns at best. One of a continuing run earns the best long-run rate."""
        horizon, restart = self.schedule.horizon, self.schedule.restart
        if not self.schedule.continuing:
            best = planning.returns_to_reach(pool, horizon, restart), planning.rewards_to_reach(pool, horizon, restart)
        else:
            gain = planning.best_gain(pool)
            best = over_steps(gain, float(pool.gamma), horizon), gain * horizon
        return {"optimal_return": best[0], "optimal_reward": best[1]}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def define(
    agents: Mapping[str, Agent] | Agent,
    tasks: Any,
    *,
    episodes: int,
    horizon: int,
    num_tasks: int | None = None,
    order: Any = None,
    over: Mapping[str, Any] | None = None,
    unscored_tasks: int = 0,
    bin_size: int = 1,
    restart: bool = False,
    continuing: bool = False,
    diagnostics: bool = False,
    audit: bool = False,
    trajectory: bool = False,
) -> Experiment:
    """Checks the arguments of `run` that decide its results."""
    agents = _agents(agents)
    grids = axes.parse({} if over is None else over, agents, tasks)
    labels = axes.labels_of(grids.values(), over or ())
    if (cells := math.prod(map(len, labels.values()))) > MAX_CELLS:
        raise ValueError(f"a grid may have {MAX_CELLS:,} cells, but this one has {cells:,}")
    variants = _variants(tasks, _task_axes(grids))
    unscored = arguments.integer("unscored_tasks", unscored_tasks, 0, MAX_TASKS)
    order = None if order is None else _order(order, variants)
    if num_tasks is None:
        num_tasks = 1 if order is None else max(len(order) - unscored, 1)
    total = unscored + arguments.integer("num_tasks", num_tasks, 1, MAX_TASKS)
    if order is not None and len(order) != total:
        raise ValueError(f"order lists {len(order)} tasks, but the lifetime has {total}")
    sizes = {"episodes": episodes, "horizon": horizon, "bin_size": bin_size}
    flags = {
        "restart": restart,
        "continuing": continuing,
        "diagnostics": diagnostics,
        "audit": audit,
        "trajectory": trajectory,
    }
    checked: dict[str, Any] = {name: arguments.integer(name, value) for name, value in sizes.items()}
    checked |= {name: arguments.flag(name, value) for name, value in flags.items()}
    checked["restart"] |= checked["continuing"]
    schedule = _checked(Schedule(total, **checked))
    return Experiment({}, grids, labels, variants, [], schedule, unscored, order).with_agents(agents)


def _checked(schedule: Schedule) -> Schedule:
    if schedule.episodes * schedule.horizon > MAX_STEPS:
        raise ValueError(f"episodes x horizon may be {MAX_STEPS:,}, got {schedule.episodes * schedule.horizon:,}")
    if schedule.episodes % schedule.bin_size:
        raise ValueError(f"bin_size must divide episodes, but {schedule.bin_size} does not divide {schedule.episodes}")
    if schedule.trajectory and schedule.bin_size > 1:
        raise ValueError("a trajectory is recorded by episode, so it needs bin_size=1")
    return schedule


def parse_seeds(seeds: Any, shard: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Returns all the seeds, given their count or a list, and those of the shard "I/N": every Nth from the Ith."""
    if isinstance(seeds, str) or not np.iterable(seeds):
        seeds = range(arguments.integer("seeds", seeds, 1, MAX_SEEDS))
    if not 1 <= len(seeds) <= MAX_SEEDS:
        raise ValueError(f"seeds must list between 1 and {MAX_SEEDS:,} seeds, got {len(seeds):,}")
    listed = np.asarray(seeds)
    if listed.ndim != 1 or listed.dtype.kind not in "iu" or listed.min() < 0 or listed.max() >= 2**32:
        raise ValueError(f"seeds must be a count, or a list of whole numbers from 0 to 2^32 - 1, got {seeds!r:.80}")
    values, counts = np.unique(listed, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"seeds lists {values[counts.argmax()]} twice, which would count one run twice")
    listed = listed.astype(np.int64)
    if shard is None:
        return listed, listed
    parts = shard.split("/") if isinstance(shard, str) else list(map(str, np.ravel(shard)))
    if len(parts) != 2 or not all(part.isdecimal() for part in parts) or int(parts[0]) >= int(parts[1]):
        raise ValueError(f"shard must be I/N, with I from 0 to N - 1, got {shard!r}")
    if int(parts[1]) > len(listed):
        raise ValueError(f"{len(listed)} seeds cannot fill {parts[1]} shards")
    return listed, listed[int(parts[0]) :: int(parts[1])]


def _agents(agents: Any) -> dict[str, Agent]:
    agents = {"agent": agents} if isinstance(agents, Agent) else agents
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError(f'agents must map names to agents, as in {{"RMax": agents.rmax()}}, got {agents!r:.80}')
    for name, agent in agents.items():
        if not isinstance(name, str) or not name.strip() or not name.replace("\n", "").isprintable():
            raise ValueError(f"an agent's name must be printable text, got {name!r}")
        if not isinstance(agent, Agent):
            remedy = f"call it: {agent.__name__}()" if hasattr(agent, "__name__") else "see agents.Agent(learner, rule)"
            raise TypeError(f"the agent {name!r} must be an Agent, got {type(agent).__name__}; {remedy}")
    return dict(agents)


def _variants(tasks: Any, swept: list[Axis]) -> list[TaskSequence]:
    keywords = [axis.keyword for axis in swept]
    grid = (dict(zip(keywords, values, strict=True)) for values in itertools.product(*(axis.values for axis in swept)))
    made = [tasks(**parameters) for parameters in grid] if callable(tasks) else [tasks]
    return [as_sequence(variant) for variant in made]


def _task_axes(grids: dict[str, list[Axis]]) -> list[Axis]:
    return [axis for axis in next(iter(grids.values())) if axis.of_tasks]


def _cases(name: str, agent: Agent, experiment: Experiment) -> Iterator[Case]:
    """Yields each case once. A setting may be one that only some of the swept learners and rules have."""
    grid, variants, horizon, seen = experiment.grids[name], experiment.variants, experiment.schedule.horizon, set()
    for cell in np.ndindex(*(len(axis.values) for axis in grid)):
        chosen = {axis.keyword: axis.values[i] for axis, i in zip(grid, cell, strict=True) if not axis.of_tasks}
        changed = agent.replace(**{role: chosen[role] for role in ROLES if role in chosen})
        own, variant, labels = changed.settings, 0, {}
        for axis, i in zip(grid, cell, strict=True):
            variant = variant * len(axis.values) + i if axis.of_tasks else variant
            if axis.of_tasks or axis.keyword in own:
                labels[axis.name] = axis.labels[i]
        if (key := tuple(labels.items())) not in seen:
            seen.add(key)
            changed = changed.replace(**{keyword: value for keyword, value in chosen.items() if keyword in own})
            yield Case(name, labels, changed.for_tasks(variants[variant], horizon), variant)


def _order(order: Any, variants: list[TaskSequence]) -> tuple[int, ...]:
    if isinstance(order, str) or not np.iterable(order):
        raise TypeError(f"order must be a list of indices into the pool, got {order!r}")
    pools = [tasks.pool for tasks in variants if tasks.pool is not None]
    if len(pools) < len(variants):
        raise ValueError("order lists indices into a pool, but fresh tasks have none")
    size = min(map(len, pools))
    return tuple(arguments.integer(f"order[{i}], an index into the pool,", x, 0, size - 1) for i, x in enumerate(order))
