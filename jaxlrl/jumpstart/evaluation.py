"""What a jumpstart policy earns over a task distribution. A policy is [S, A], [S] actions, or a `BeliefPolicy`."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, Key

from jaxlrl import arguments, planning
from jaxlrl.arrays import AnyArray, Index, Scalar, Table
from jaxlrl.dp.support import Support
from jaxlrl.jumpstart.belief import BeliefPolicy
from jaxlrl.tasks import Tasks, as_pool

if TYPE_CHECKING:
    import xarray as xr

MAX_SAMPLES = 2**28


def expected_value(policy: Any, tasks: Tasks) -> Scalar:
    """Returns Eq. 4 of the MaxQInit paper: the mean over tasks of the policy's value at the start."""
    policy, pool = _fixed(policy, tasks)
    values = planning.policy_evaluation(policy, pool).v
    return (values * (pool.probabilities[:, None] * pool.start)).sum()


def cumulative_reward(policy: Any, tasks: Tasks, steps: int) -> Float[Array, " steps"]:
    """Returns [steps]: the exact expected sum of rewards, undiscounted, after 1, 2, ... steps."""
    policy, pool = _fixed(policy, tasks)
    steps, dtype = arguments.integer("steps", steps, 1, MAX_SAMPLES), arguments.float_type()

    def compute() -> tuple[Float[Array, " steps"], int]:
        batch, support, _ = planning.problems(pool)
        return _curve(batch, support, pool.probabilities, policy, steps).astype(dtype), 0

    return planning.precisely(compute, pool, None, policy)


def sampled_reward(policy: Any, tasks: Tasks, steps: int, seeds: int) -> "xr.DataArray":
    """Returns the sums of rewards of sampled episodes, as (seed, step), for `analysis.interval`."""
    import xarray as xr

    policy, pool = _fixed(policy, tasks)
    steps, seeds = arguments.integer("steps", steps), arguments.integer("seeds", seeds)
    if steps * seeds > MAX_SAMPLES:
        raise ValueError(f"steps x seeds may be {MAX_SAMPLES:,}, got {steps * seeds:,}")
    rewards = np.asarray(_episodes(pool, policy, np.arange(seeds), steps), np.float64)
    coords = {"seed": np.arange(seeds), "step": np.arange(1, steps + 1)}
    return xr.DataArray(rewards.cumsum(axis=1), coords, name="cumulative_reward")


def _fixed(policy: Any, tasks: Tasks) -> tuple[Float[AnyArray, "S A"], Tasks]:
    if not isinstance(policy, BeliefPolicy):
        return planning.as_policy(policy, tasks), as_pool(tasks)
    if tasks is not policy.tasks:
        raise ValueError("a belief policy can be evaluated only on the pool that it was solved for")
    return policy.policy, as_pool(policy.mdp)


@functools.partial(jax.jit, static_argnames="steps")
def _curve(
    batch: planning.Problem, support: Support, chances: Float[Array, " M"], policy: Table, steps: int
) -> Float[Array, " steps"]:
    def one_more_step(totals: Float[Array, "M S"], _: None) -> tuple[Float[Array, "M S"], Scalar]:
        totals = (policy * (batch.reward + jax.vmap(support.expect)(batch.probability, totals))).sum(axis=-1)
        return totals, (chances[:, None] * batch.start * totals).sum()

    return jax.lax.scan(one_more_step, jnp.zeros_like(batch.start), length=steps)[1]


@functools.partial(jax.jit, static_argnames="steps")
def _episodes(pool: Tasks, policy: Table, seeds: Integer[Array, " B"], steps: int) -> Float[Array, "B steps"]:
    def draw(key: Key[Array, ""], chances: Float[Array, " N"]) -> Index:
        return jax.random.choice(key, len(chances), p=chances)

    chance, paid = pool.choices()

    def episode(seed: Index) -> Float[Array, " steps"]:
        for_task, for_start, for_steps = jax.random.split(jax.random.key(seed), 3)
        task = draw(for_task, pool.probabilities)

        def step(state: Index, keys: Key[Array, " N"]) -> tuple[Index, Scalar]:
            action = draw(keys[0], policy[state])
            choice = draw(keys[1], chance[task, :, state, action])
            arrival = pool.support.arrival(choice // pool.num_prizes, state, action)
            reward = paid[task, choice % paid.shape[1], state, action]
            if pool.noise is not None:
                reward += ~pool.terminal[task, state] * pool.noise[task] * jax.random.normal(keys[2])
            return arrival.astype(state.dtype), reward

        keys = jax.random.split(for_steps, (steps, 2 if pool.noise is None else 3))
        return jax.lax.scan(step, draw(for_start, pool.start[task]), keys)[1]

    return jax.lax.map(episode, seeds, batch_size=max(1, min(len(seeds), 2**24 // pool.num_states)))
