"""Tries a user's own learner or transfer rule, and explains what is wrong with it. Each check returns what passed."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import agents, envs
from jaxlrl.agents import Agent, Experience, Put, Step, empirical
from jaxlrl.api import run
from jaxlrl.engine.lifetime import Life
from jaxlrl.experiment.definition import define

_NEEDS_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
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
    """Checks shapes, stable types, `jit`, `vmap` and optimism, and raises `CheckError` at the first fault.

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
    life = Life(experiment.plan, world, job, jnp.uint32(0))
    state = _check_learner(job.agent.learner, life)
    for rule in job.agent.transfer.rules:
        _check_rule(rule, life, state["q"])
    for driver in ("sequential", "vmap"):
        with _explained(f"a run under the {driver} driver"):
            results = run(own, tasks, 2, **sizes, driver=driver, audit=True, trajectory=True, progress=False)
        taken = results["step_action"].values[results["step_state"].values >= 0]
        if (outside := (taken < 0) | (taken >= state["q"].shape[1])).any():
            raise CheckError(f"act returned {taken[outside][0]}, but the actions are 0 to {state['q'].shape[1] - 1}")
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


def _check_learner(own: Any, life: Life) -> dict[str, Any]:
    setting, zero, name = life.mind.setting, jnp.uint32(0), type(own).__name__
    state = _call(own, "init", setting.table(setting.v_max), setting=setting)
    if not isinstance(state, dict) or "q" not in state:
        raise CheckError(f'{name}.init must return a dict of arrays, with the [S, A] table as "q"')
    _check_table(f'"q" from {name}.init', state["q"], setting.shape)
    action = _call(own, "act", state, zero, jnp.float32(0.5))
    if not hasattr(action, "dtype") or action.shape != () or action.dtype.kind not in "iu":
        raise CheckError(f"{name}.act must return one whole number, but returned {_kind(action)}")
    step = Step(zero, zero, setting.r_max, zero, jnp.bool_(False), zero + 1)
    changes = _call(own, "observe", state, step, setting=setting)
    if not isinstance(changes, dict) or not set(changes) <= set(state):
        raise CheckError(f"{name}.observe must return a dict of changes to some of {', '.join(state)}")
    for key, change in changes.items():
        old = state[key]
        if isinstance(change, Put):
            if not isinstance(change.at, tuple) or len(change.at) > old.ndim:
                raise CheckError(f'{name}.observe must index "{key}" with a tuple of up to {old.ndim}, as in step.pair')
            old, change = old[(0,) * len(change.at)], change.value
        _check_stable(f'"{key}" in {name}.observe', old, change, casts=True)
    return state


def _check_rule(rule: Any, life: Life, q: Any) -> None:
    setting, name = life.mind.setting, type(rule).__name__
    # Under a learner with no model, as any rule may be.
    alone = agents.q_learning(transfer=rule)
    model = empirical.model(empirical.init(setting), setting) if alone.needs("model") else None
    experience = Experience(q, q, model)
    memory = _call(rule, "init", setting=setting)
    _check_table(f"the result of {name}.bound", _call(rule, "bound", memory, setting=setting), setting.shape)
    last = experience._replace(optimal_q=q if alone.needs("optimal_q") else None)
    _check_stable(f"the memory in {name}.remember", memory, _call(rule, "remember", memory, last, setting=setting))
    if hasattr(rule, "refine"):
        scratch = _call(rule, "begin", memory, setting=setting) if hasattr(rule, "begin") else None
        result = _call(rule, "refine", memory, scratch, experience, setting=setting)
        if not isinstance(result, tuple) or len(result) != 2:
            raise CheckError(f"{name}.refine must return a pair: the scratch, and a bound")
        _check_stable(f"the scratch in {name}.refine", scratch, result[0])
        _check_table(f"the bound from {name}.refine", result[1], setting.shape)


def _call(own: Any, method: str, *args: Any, setting: Any = None) -> Any:
    """Calls a method under `jit`, with all traced that the engine traces."""

    def traced(own: Any, args: tuple[Any, ...], numbers: tuple[Any, ...]) -> Any:
        return getattr(own, method)(*args, *([] if setting is None else [type(setting)(*setting[:3], *numbers)]))

    with _explained(f"{type(own).__name__}.{method}"):
        return jax.jit(traced)(own, args, () if setting is None else setting[3:])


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
        return f"{text}; if that is experience.model, set `needs_model = True` on the class"
    return text


def _check_table(what: str, table: Any, shape: tuple[int, int]) -> None:
    if getattr(table, "shape", None) != shape or table.dtype.kind != "f":
        raise CheckError(f"{what} must be floats of shape (S, A) = {shape}, but is {_kind(table)}; see setting.table")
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
