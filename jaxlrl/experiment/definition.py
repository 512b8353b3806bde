"""An experiment: all that decides a seed's result, checked, and sorted into groups that share a compiled program."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.agents import Agent
from jaxlrl.agents.parts import walk
from jaxlrl.engine.lifetime import Plan
from jaxlrl.engine.world import World
from jaxlrl.experiment import axes
from jaxlrl.experiment.axes import Axis
from jaxlrl.experiment.fingerprint import code_of
from jaxlrl.sequences import FreshTasks
from jaxlrl.tasks import Tasks, as_pool

MAX_SEEDS = 10_000_000
MAX_TASKS = 1_000_000
MAX_STEPS = 2**31 - 1  # In one task.


class Case(NamedTuple):
    """One agent on one variant of the tasks. An agent that lacks a swept setting fills several cells of the grid."""

    name: str
    agent: Agent
    variant: int
    cells: list[tuple[int, ...]]


class Group(NamedTuple):
    """Cases that differ only in numbers."""

    plan: Plan
    cases: list[Case]
    agents: Agent
    """Their agents, stacked."""
    world: World | None
    """Their pools, lined up; None for fresh tasks."""
    offsets: dict[int, int]
    """Where each variant's pool begins in `world`."""
    solve: bool
    """Whether the world needs Q*."""


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """Build one with `define`."""

    agents: dict[str, Agent]
    axes: tuple[Axis, ...]
    variants: list[Tasks | FreshTasks]
    """The tasks for each combination of the tasks' swept parameters."""
    plan: Plan
    unscored_tasks: int
    order: tuple[int, ...] | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid: agents, then each axis."""
        return len(self.agents), *(len(axis.values) for axis in self.axes)

    @property
    def task_axes(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.of_tasks]

    @property
    def examples(self) -> list[Any]:
        """For each variant, tables with its sizes and gamma."""
        return [tasks.example if isinstance(tasks, FreshTasks) else tasks for tasks in self.variants]

    @functools.cached_property
    def cases(self) -> list[Case]:
        found: dict[Hashable, Case] = {}
        for number, (name, agent) in enumerate(self.agents.items()):
            own = agent.settings
            for cell in np.ndindex(self.shape[1:]):
                variant, settings = 0, {}
                for axis, i in zip(self.axes, cell, strict=True):
                    if axis.of_tasks:
                        variant = variant * len(axis.values) + i
                    elif axis.keyword in own:
                        settings[axis.keyword] = i, axis.values[i]
                if (key := (name, variant, *(i for i, _ in settings.values()))) not in found:
                    changed = agent.replace(**{keyword: value for keyword, (_, value) in settings.items()})
                    found[key] = Case(name, changed.for_tasks(self.variants[variant]), variant, [])
                found[key].cells.append((number, *cell))
        return list(found.values())

    @functools.cached_property
    def groups(self) -> list[Group]:
        layouts = [i if isinstance(tasks, FreshTasks) else _layout(tasks) for i, tasks in enumerate(self.variants)]
        alike: dict[Hashable, list[Case]] = {}
        for case in self.cases:
            leaves, structure = jax.tree.flatten(case.agent)
            alike.setdefault((structure, *map(np.shape, leaves), layouts[case.variant]), []).append(case)
        return [self._group(cases) for cases in alike.values()]

    def _group(self, cases: list[Case]) -> Group:
        agents = jax.tree.map(lambda *leaves: np.array(leaves), *(case.agent for case in cases))
        plan = self.plan._replace(code="".join(code_of(type(part)) for part in walk(cases[0].agent)))
        solve = self.plan.audit or cases[0].agent.needs("optimal_q")
        pools: dict[int, Any] = {case.variant: self.variants[case.variant] for case in cases}
        first = pools[cases[0].variant]
        if isinstance(first, FreshTasks):
            return Group(plan, cases, agents, None, dict.fromkeys(pools, 0), solve)
        offsets = dict(zip(pools, itertools.accumulate(map(len, pools.values()), initial=0), strict=False))
        cache, key = first.cache if len(pools) == 1 else {}, ("world", solve, arguments.float_type())
        if key not in cache:
            cache[key] = World.of(list(pools.values()), solve=solve)
        return Group(plan, cases, agents, cache[key], offsets, solve)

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
    diagnostics: bool = False,
    audit: bool = False,
    trajectory: bool = False,
) -> Experiment:
    """Checks the arguments of `run` that decide its results."""
    agents = _agents(agents)
    swept = axes.parse({} if over is None else over, agents.values(), tasks)
    variants = _variants(tasks, [axis for axis in swept if axis.of_tasks])
    unscored = arguments.integer("unscored_tasks", unscored_tasks, 0, MAX_TASKS)
    order = None if order is None else _order(order, variants)
    if num_tasks is None:
        num_tasks = 1 if order is None else max(len(order) - unscored, 1)
    total = unscored + arguments.integer("num_tasks", num_tasks, 1, MAX_TASKS)
    if order is not None and len(order) != total:
        raise ValueError(f"order lists {len(order)} tasks, but the lifetime has {total}")
    sizes = {"episodes": episodes, "horizon": horizon, "bin_size": bin_size}
    flags = {"restart": restart, "diagnostics": diagnostics, "audit": audit, "trajectory": trajectory}
    checked: dict[str, Any] = {name: arguments.integer(name, value) for name, value in sizes.items()}
    checked |= {name: arguments.flag(name, value) for name, value in flags.items()}
    plan = Plan(total, **checked)
    if plan.episodes * plan.horizon > MAX_STEPS:
        raise ValueError(f"episodes x horizon may be {MAX_STEPS:,}, got {plan.episodes * plan.horizon:,}")
    if plan.episodes % plan.bin_size:
        raise ValueError(f"bin_size must divide episodes, but {bin_size} does not divide {episodes}")
    if plan.trajectory and plan.bin_size > 1:
        raise ValueError("a trajectory is recorded by episode, so it needs bin_size=1")
    return Experiment(agents, swept, variants, plan, unscored, order)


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


def _variants(tasks: Any, swept: list[Axis]) -> list[Tasks | FreshTasks]:
    keywords = [axis.keyword for axis in swept]
    grid = (dict(zip(keywords, values, strict=True)) for values in itertools.product(*(axis.values for axis in swept)))
    made = [tasks(**parameters) for parameters in grid] if callable(tasks) else [tasks]
    return [variant if isinstance(variant, FreshTasks) else as_pool(variant) for variant in made]


def _order(order: Any, variants: list[Tasks | FreshTasks]) -> tuple[int, ...]:
    if isinstance(order, str) or not np.iterable(order):
        raise TypeError(f"order must be a list of indices into the pool, got {order!r}")
    pools = [tasks for tasks in variants if isinstance(tasks, Tasks)]
    if len(pools) < len(variants):
        raise ValueError("order lists indices into a pool, but fresh tasks have none")
    size = min(map(len, pools))
    return tuple(arguments.integer(f"order[{i}], an index into the pool,", x, 0, size - 1) for i, x in enumerate(order))


def _layout(pool: Tasks) -> Hashable:
    """Pools with equal layouts can be lined up in one world."""
    lists = pool.support.successor
    return pool.probability.shape[1:], None if lists is None else np.asarray(lists).tobytes()
