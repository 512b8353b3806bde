"""Tries a user's own learner or transfer rule, and explains what is wrong with it. Each check returns what passed."""

import contextlib
import dataclasses
import difflib
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import agents, envs
from jaxlrl.agents import Agent, Episodic, Learner, Planner, Put, Refining, Setting, Step, Transfer
from jaxlrl.agents.learning import Learning
from jaxlrl.agents.protocol import OPTIONAL, methods
from jaxlrl.api import run
from jaxlrl.engine.rollout import Rollout
from jaxlrl.experiment.definition import define

_NEEDS_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_MISSPELT = 0.8  # How alike two names must be.
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2}  # A cast to a lower kind loses information.


class CheckError(AssertionError):
    """A part does not keep to its protocol."""


def transfer(rule: Any, tasks: Any = None, *, optimism: bool = True, **sizes: Any) -> list[str]:
    """Checks a transfer rule under R-Max. See `agent`."""
    return agent(agents.rmax(transfer=rule), tasks, optimism=optimism, **sizes)


def learner(own: Any, tasks: Any = None, **sizes: Any) -> list[str]:
    """Checks a learner that starts from Vmax. See `agent`."""
    return agent(Agent(own), tasks, optimism=False, **sizes)


def agent(
    own: Agent, tasks: Any = None, *, optimism: bool = True, num_tasks: int = 16, episodes: int = 200, horizon: int = 10
) -> list[str]:
    """Checks names, shapes, stable types, `jit`, `vmap` and optimism, and raises `CheckError` at the first fault.

    Args:
        tasks: by default two small deterministic grids that differ in their rewards, so that learned models are exact
            and a violation of optimism is the rule's own.
        optimism: whether the transferred bound must stay at or above Q*.
    """
    claim = "optimism on two nearly equal grids; pass your own tasks too" if tasks is None else "optimism"
    tasks = envs.tight(size=4, pool_size=2, slip=0.0) if tasks is None else tasks
    sizes: dict[str, Any] = {"num_tasks": num_tasks, "episodes": episodes, "horizon": horizon}
    experiment = define(own, tasks, **sizes)
    world, job = jax.tree.map(jnp.asarray, experiment.groups[0].example())
    rollout = Rollout(experiment.schedule, world, job, jnp.uint32(0))
    _check_names(job.agent.learner, Learner)
    for rule in job.agent.transfer.rules:
        _check_names(rule, Transfer)
    with _explained("the rule's init"):
        learning = dataclasses.replace(rollout, memory=rollout.first_memory()).learning()
    state = _check_learner(learning)
    for rule in job.agent.transfer.rules:
        _check_rule(rule, state, learning.setting)
    actions = world.thresholds.shape[2]
    for driver in ("sequential", "vmap"):
        with _explained(f"a run under the {driver} driver"):
            results = run(own, tasks, 2, **sizes, driver=driver, audit=True, trajectory=True, progress=False)
        taken = results["step_action"].values[results["step_state"].values >= 0]
        if (outside := (taken < 0) | (taken >= actions)).any():
            raise CheckError(f"act returned {taken[outside][0]}, but the actions are 0 to {actions - 1}")
        depth = results["violation"].isel(agent=0)
        if optimism and depth.max() > 0:
            seed, task, at = np.unravel_index(np.argmax(depth.values), depth.shape)
            grid = experiment.variants[0].example.grid
            place = f"state {at}" + (f", the cell {grid.cells[at]}" if grid else "")
            raise CheckError(
                f"the bound is not optimistic: in task {task + 1} of seed {seed} it lies {depth.max():.3g} below Q* in "
                f"{place}, so the agent may never try the best action there. If that is meant, pass optimism=False"
            )
    return ["shapes", "stable types", "jit", "vmap", *([claim] if optimism else [])]


def _check_names(own: Any, protocol: type) -> None:
    """An optional member with a slip in its name would never be called."""
    known = [*methods(protocol), *OPTIONAL[protocol]]
    absent, fields = [name for name in known if not hasattr(own, name)], [x.name for x in dataclasses.fields(own)]
    users = (base for base in type(own).__mro__ if not base.__module__.startswith(("jaxlrl.", "builtins")))
    for name in (name for base in users for name in vars(base) if name[0] != "_" and name not in known + fields):
        if near := difflib.get_close_matches(name.lower(), absent, 1, _MISSPELT):
            raise CheckError(
                f"{type(own).__name__} has {name!r}, which nothing calls; did you mean {near[0]!r}? If it is a helper, "
                "begin its name with an underscore"
            )


def _check_learner(learning: Learning) -> dict[str, Any]:
    own, can, zero = learning.agent.learner, learning.agent.abilities, jnp.uint32(0)
    held = learning.blank(keep_model=False, has_terminal=True)
    bound, name = held.learner["q"], type(own).__name__
    with _explained("handing over"):
        setting = learning.setting.replace(bound=bound, given=learning.gift())
    state = _call(own, "init", bound, setting)
    if not isinstance(state, dict) or "q" not in state:
        raise CheckError(f'{name}.init must return a dict of arrays, with its table as "q"')
    _check_table(f'"q" from {name}.init', state["q"], bound.shape)
    action = _call(own, "act", state, zero, jnp.float32(0.5), *[setting] * can.acts_on_setting)
    if not hasattr(action, "dtype") or action.shape != () or action.dtype.kind not in "iu":
        raise CheckError(f"{name}.act must return one whole number, but returned {_kind(action)}")
    no, model = jnp.bool_(False), learning.planning_model(held)
    step = Step(zero, zero, setting.r_max, zero, no, zero + 1, no, jnp.int32(1) if can.needs_counts else None, zero)
    _check_changes(own, "observe", state, step, setting)
    if isinstance(own, Episodic):
        _check_changes(own, "begin_episode", state, model, setting)
    if isinstance(own, Planner):
        _check_changes(own, "sweep", state, model, setting)
        if _kind(settled := _call(own, "settled", state, setting)) != "bool[]":
            raise CheckError(f"{name}.settled must return true or false, but returned {_kind(settled)}")
    return state


def _check_changes(own: Any, method: str, state: dict[str, Any], *args: Any) -> None:
    changes, name = _call(own, method, state, *args), f"{type(own).__name__}.{method}"
    if not isinstance(changes, dict) or not set(changes) <= set(state):
        raise CheckError(f"{name} must return a dict of changes to some of {', '.join(state)}")
    for key, change in changes.items():
        old = state[key]
        if isinstance(change, Put):
            if not isinstance(change.at, tuple) or len(change.at) > old.ndim:
                raise CheckError(f'{name} must index "{key}" with a tuple of up to {old.ndim}, as in step.pair')
            old, change = old[(0,) * len(change.at)], change.value
        _check_stable(f'"{key}" in {name}', old, change, casts=True)


def _check_rule(rule: Any, learned: dict[str, Any], setting: Setting) -> None:
    # Under a learner with no model, as any rule may be.
    alone, name = agents.q_learning(transfer=rule), type(rule).__name__
    learning = Learning(alone, None, setting)
    experience = learning.experience(learning.blank(keep_model=False, has_terminal=True))._replace(learner=learned)
    memory = _call(rule, "init", setting)
    _check_table(f"the result of {name}.bound", _call(rule, "bound", memory, setting), setting.shape)
    last = experience._replace(optimal_q=experience.q if alone.abilities.needs_optimal_q else None)
    _check_stable(f"the memory in {name}.remember", memory, _call(rule, "remember", memory, last, setting))
    if isinstance(rule, Refining):
        scratch = _call(rule, "begin", memory, setting) if hasattr(rule, "begin") else None
        result = _call(rule, "refine", memory, scratch, experience, setting)
        if not isinstance(result, tuple) or len(result) != 2:
            raise CheckError(f"{name}.refine must return a pair: the scratch, and a bound")
        _check_stable(f"the scratch in {name}.refine", scratch, result[0])
        _check_table(f"the bound from {name}.refine", result[1], setting.shape)


def _call(own: Any, method: str, *args: Any) -> Any:
    """Calls a method under `jit`, with all traced that the engine traces."""
    with _explained(f"{type(own).__name__}.{method}"):
        return jax.jit(lambda own, args: getattr(own, method)(*args))(own, args)


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        libraries = (Path(jax.__file__).parents[1], Path(__file__).parent, Path(contextlib.__file__).parent)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not any(Path(frame.filename).is_relative_to(p) for p in libraries)]
        where = f" at line {own[-1].lineno}, `{own[-1].line}`" if own else ""
        raise CheckError(f"{what} fails{where}: {_advice(error)}") from error


def _advice(error: Exception) -> str:
    text = str(error).partition("\n")[0]
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return "Python's `if`, `and`, `min` and `max` cannot see a traced value; use jnp.where, & and jnp.minimum"
    if isinstance(error, _NEEDS_VALUE) or "Shapes must be" in text:
        return (
            "it needs a concrete value, but settings and states are traced; use jax.numpy in place of NumPy, lists "
            "and int(), and declare a setting that fixes a size with agents.static"
        )
    if "immutable" in text:
        return "JAX arrays cannot be changed in place; use table.at[index].set(value)"
    if "'NoneType'" in text:
        return f"{text}; if that is the model or the counts, set `needs_model = True` or `needs_counts = True`"
    return text


def _check_table(what: str, table: Any, shape: tuple[int, ...]) -> None:
    if getattr(table, "shape", None) != shape or table.dtype.kind != "f":
        axes = "(S, A)" if len(shape) == 2 else "(H, S, A)"
        raise CheckError(f"{what} must be floats of shape {axes} = {shape}, but is {_kind(table)}; see setting.table")
    if jnp.isnan(table).any():
        raise CheckError(f"{what} holds NaN before the first task; look for 0 / 0 or inf - inf")


def _check_stable(what: str, before: Any, after: Any, *, casts: bool = False) -> None:
    """Where the engine `casts`, only a change that would lose information is a fault."""
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        raise CheckError(f"{what} changes its structure from {_kind(before)} to {_kind(after)}; it must stay fixed")
    for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        fits = _KINDS[new.dtype.kind] <= _KINDS[old.dtype.kind] if casts else new.dtype == old.dtype
        if old.shape != new.shape or not fits:
            raise CheckError(f"{what} changes from {_kind(old)} to {_kind(new)}; make init return what it will be")


def _kind(tree: Any) -> str:
    return str(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)).replace("'", "")
