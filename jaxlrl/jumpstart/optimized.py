"""The best stochastic jumpstart policy that gradient ascent finds."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlrl import arguments, planning
from jaxlrl.arrays import Index, Mask, Scalar, Table
from jaxlrl.compilation import map_problems
from jaxlrl.dp import solver
from jaxlrl.dp.precision import Discount
from jaxlrl.dp.support import Support
from jaxlrl.jumpstart.evaluation import expected_value
from jaxlrl.jumpstart.fixed import action_prior, average_policy, uniform_policy
from jaxlrl.tasks import Tasks, as_pool

_GRADIENT_ACCURACY = 1e-3  # Relative. The candidates are ranked by exact evaluation afterwards.


def optimized_policy(
    tasks: Tasks, *, starts: int = 8, steps: int = 300, learning_rate: float = 0.1, seed: int = 0
) -> np.ndarray:
    """Ascends Eq. 4 of the MaxQInit paper over softmax policies with Adam, and returns the best policy [S, A] found.

    Eq. 4 is not concave, so this need not be the best of all. It is never worse than the average, action-prior and
    uniform policies, which are the first three of the `starts`; the others are random.
    """
    pool = as_pool(tasks)
    pool.require_discount("optimized_policy")
    known = [average_policy(pool), action_prior(pool), uniform_policy(pool)]
    starts, steps = arguments.integer("starts", starts, 1, 10_000), arguments.integer("steps", steps)
    rate = arguments.number("learning_rate", learning_rate, 0, ends="()")
    rng = np.random.default_rng(arguments.integer("seed", seed, 0))
    random = rng.normal(size=(max(starts - len(known), 0), *known[0].shape))
    logits = np.concatenate([np.log(np.array(known) + 0.05), random])[:starts]
    batch, support, discount = planning.problems(pool)
    # In units of the best policy so far, so that Adam sees the same gradients at any scale.
    weights = pool.probabilities / (abs(max(float(expected_value(policy, pool)) for policy in known)) or 1)
    found = map_problems(_ascend, logits, (batch, support, weights, discount, known[2] > 0, rate, np.int32(steps)))
    candidates = [*known, *(policy / policy.sum(-1, keepdims=True) for policy in np.asarray(found, np.float64))]
    return max(candidates, key=lambda policy: float(expected_value(policy, pool)))


def _ascend(
    logits: Table, shared: tuple[planning.Problem, Support, Float[Array, " M"], Discount, Mask, Scalar, Index]
) -> Table:
    import optax

    batch, support, chances, (gamma, complement, _), allowed, rate, steps = shared
    # Tasks lie along the last axis, so that one fetch of a successor serves them all.
    probability, reward, start = (jnp.moveaxis(x, 0, -1) for x in (batch.probability, batch.reward, batch.start))
    expect = jax.vmap(support.expect, -1, -1)

    def loss(logits: Table) -> Scalar:
        policy = jax.nn.softmax(logits, where=allowed)[..., None]

        def move(values: Float[Array, "S M"]) -> Float[Array, "S M"]:
            return (policy * expect(probability, values)).sum(axis=1)

        def inverse(step: Callable[[Float[Array, "S M"]], Float[Array, "S M"]]) -> Callable[..., Float[Array, "S M"]]:
            return lambda _, target: solver.discounted_series(step, target, gamma, complement, _GRADIENT_ACCURACY)

        solvers = inverse(move), inverse(lambda x: jax.vjp(move, x)[1](x)[0])
        values = jax.lax.custom_linear_solve(lambda x: x - gamma * move(x), (policy * reward).sum(axis=1), *solvers)
        return -(chances * start * values).sum()

    # The tiny epsilon lets Adam follow the gradients at rarely visited states, which are tiny too.
    adam = optax.adam(optax.linear_schedule(rate, rate / 10, 1000), eps=1e-15)

    def step(_: Index, carry: tuple[Table, optax.OptState]) -> tuple[Table, optax.OptState]:
        updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    return jax.nn.softmax(jax.lax.fori_loop(0, steps, step, (logits, adam.init(logits)))[0], where=allowed)
