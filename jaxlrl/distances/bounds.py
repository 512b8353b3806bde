"""Equations 7 to 10 of the Lipschitz paper on users' arrays: upper bounds from partly learned models."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments
from jaxlrl.arguments import Array
from jaxlrl.distances import equations
from jaxlrl.dp.compilation import in_threads, map_problems
from jaxlrl.dp.model import Model, check_rows
from jaxlrl.dp.support import Support
from jaxlrl.machine import cores

_BLOCK_BYTES = 2**23
_eq7 = jax.jit(equations.model_distance_bound)
_eq9 = jax.jit(equations.source_bound)


def model_distance_bound(
    model: Model,
    other: Model,
    values: Any,
    *,
    gamma: float,
    epsilon: float,
    reward_bounds: tuple[float, float] = (0.0, 1.0),
) -> Array:
    """Returns D-hat of Eq. 7, [S, A].

    Args:
        model: what is known of one task; see `Model.from_arrays`.
        other: what is known of the other.
        values: [S] upper bound on V* of the task that weighs the distance.
        epsilon: the accuracy of known pairs.
    """
    scale = _scale(gamma, epsilon, reward_bounds)
    _check_models([model, other], scale)
    return _eq7(model, other, _shaped("values", values, model.reward.shape[:1]), scale)


def lipschitz_bound(
    model: Model,
    values: Any,
    sources: Sequence[tuple[Model, Any]],
    *,
    gamma: float,
    epsilon: float,
    d_max: Any = math.inf,
    reward_bounds: tuple[float, float] = (0.0, 1.0),
    tol: float = 1e-4,
) -> Array:
    """Returns U-hat of Eq. 10, [S, A]: the least of Vmax and each source's bound of Eq. 9.

    Args:
        model: what is known of the current task.
        values: [S] upper bound on its V*.
        sources: for each finished task, its model and an upper bound [S, A] on its Q*.
        d_max: the prior on the distance between models, a number or [S, A].
    """
    scale, shape = _scale(gamma, epsilon, reward_bounds), model.reward.shape
    _check_models([model, *(source for source, _ in sources)], scale)
    values, d_max = _shaped("values", values, shape[:1]), prior(d_max, shape)
    tol = arguments.number("tol", tol, 0, ends="()")
    bound = jnp.full(shape, scale.r_max / (1 - scale.gamma))
    for source, q in sources:
        bound = jnp.minimum(bound, _eq9(model, values, source, _shaped("a source's q", q, shape), scale, d_max, tol))
    return bound


def dissimilarity_bound(
    gap: Any, transitions: Any, known: Any, *, gamma: float, epsilon: float, d_max: Any = math.inf, tol: float = 1e-4
) -> Array:
    """Returns d-hat of Eq. 8, [..., S, A]: at or above the fixed point, and within `tol` of it up to rounding.

    Args:
        gap: [..., S, A] D-hat of Eq. 7.
        transitions: [..., S, A, S]. Rows of unknown pairs are ignored.
        known: [..., S, A] mask. The leading axes of the three arrays broadcast.
        epsilon: the accuracy of known pairs. Where gamma (1 + epsilon) >= 1, the equation needs a finite `d_max`, and
            the result is a bound that may be looser than `tol`.
        d_max: the prior, a number or [S, A]. It caps `gap`, and max(d_max) / (1 - gamma) caps the result.
    """
    gamma, epsilon = _scale(gamma, epsilon, (0.0, 1.0))[:2]
    gap, known = arguments.array("gap", gap), arguments.mask("known", known, np.shape(known))
    if not isinstance(transitions, np.ndarray | jax.Array):
        transitions = arguments.array("transitions", transitions)
    shape = gap.shape[-2:]
    if len(shape) < 2 or transitions.shape[-3:] != (*shape, shape[0]) or known.shape[-2:] != shape:
        given = f"{gap.shape}, {transitions.shape} and {known.shape}"
        raise ValueError(f"gap, transitions and known must be [..., S, A], [..., S, A, S] and [..., S, A], got {given}")
    d_max, tol = prior(d_max, shape), arguments.number("tol", tol, 0, ends="()")
    if not arguments.is_traced(gamma, epsilon, d_max) and gamma * (1 + epsilon) >= 1 and np.isinf(d_max).any():
        raise ValueError(f"Eq. 8 diverges at gamma {gamma} and epsilon {epsilon}; lower epsilon or give a finite d_max")
    if not arguments.is_traced(gap) and (gap < 0).any():
        raise ValueError(f"gap is a distance, but holds {gap.min():g}")
    numpy = jnp if arguments.is_traced(gap, transitions, known) else np
    if numpy is jnp:
        support, probability = Support(), Support().compact(transitions)
    else:
        support, probability = _compact_batch(np.asarray(transitions), known)
    lead = np.broadcast_shapes(gap.shape[:-2], probability.shape[:-3], known.shape[:-2])

    def flat(table: Array, axes: int) -> Array:
        return numpy.broadcast_to(table, lead + table.shape[-axes:]).reshape(-1, *table.shape[-axes:])

    batch = flat(gap, 2), flat(probability, 3), flat(known, 2)
    return map_problems(_eq8, batch, (support, gamma, epsilon, d_max, tol)).reshape(lead + shape)


def prior(d_max: Any, shape: tuple[int, ...] | None = None) -> Any:
    """Returns a checked prior: a number, or an [S, A] table."""
    if np.ndim(d_max) == 0:
        return arguments.number("d_max", d_max, 0)
    table = arguments.array("d_max", d_max, finite=False)
    if table.ndim != 2 or shape not in (None, table.shape):
        raise ValueError(f"d_max must be a number or a table of shape {shape or '[S, A]'}, got shape {table.shape}")
    if not arguments.is_traced(table) and (table < 0).any():
        raise ValueError(f"d_max must not be negative, but holds {table.min():g}")
    return table


def _eq8(problem: tuple[Array, Array, Array], shared: tuple[Support, Array, Array, Array, Array]) -> Array:
    (gap, probability, known), (support, gamma, epsilon, d_max, tol) = problem, shared
    rate = gamma * (1 + epsilon)
    highest = jnp.where(rate < 1, jnp.minimum(gap, d_max).max() / (1 - rate), jnp.inf)
    start = jnp.full(len(gap), jnp.minimum(highest, jnp.max(d_max) / (1 - gamma)))
    model = Model(support, probability, gap, known)
    return equations.dissimilarity_bound(gap, model, gamma, epsilon, d_max, start, tol)


def _compact_batch(transitions: np.ndarray, known: np.ndarray) -> tuple[Support, np.ndarray]:
    """Returns the support that a batch of dense models shares, and their checked probabilities on it."""
    models = transitions.reshape(-1, *transitions.shape[-3:])
    shares, bits = np.array_split(models, min(cores(), len(models))), f"u{models.itemsize}"
    size = max(_BLOCK_BYTES // models[0].nbytes, 1)

    def read(support: Support, share: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Goes block by block, so that each is fetched from memory once."""
        found: list[tuple[np.ndarray, ...]] = []
        for block in np.split(share, range(size, len(share), size)):
            # An OR over the bits finds the entries that are not zero, with no temporary of the block's size.
            used = np.bitwise_or.reduce(block.view(bits), axis=0) != 0
            lists = support.compact(block).astype(arguments.float_type(), copy=False)
            found.append((used, lists, lists.sum(axis=1), lists.min(axis=1)))
        return found

    def read_all(support: Support) -> list[tuple[np.ndarray, ...]]:
        return list(zip(*itertools.chain(*in_threads(functools.partial(read, support), shares)), strict=True))

    # The first model's successors are most often everyone's.
    used, *tables = read_all(support := Support.of(first := models[0] != 0))
    if not np.array_equal(anywhere := functools.reduce(np.logical_or, used), first):
        _, *tables = read_all(support := Support.of(anywhere))
    joined = map(np.concatenate, tables)
    probability, total, least = (table.reshape(transitions.shape[:-3] + table.shape[1:]) for table in joined)
    if not np.isfinite(total).all():
        raise ValueError("transitions must be finite, but hold NaN or infinity")
    check_rows(total, least, known)
    return support, probability


def _scale(gamma: float, epsilon: float, reward_bounds: tuple[float, float]) -> equations.Scale:
    return equations.Scale(
        arguments.discount(gamma),
        arguments.number("epsilon", epsilon, 0, ends="[)"),
        *arguments.reward_bounds(reward_bounds),
    )


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    if (result := arguments.array(name, value)).shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {result.shape}")
    return result


def _check_models(models: list[Model], scale: equations.Scale) -> None:
    for model in models:
        if model.probability.shape != models[0].probability.shape:
            raise ValueError(f"the models differ in size: [S, A] = {models[0].reward.shape} and {model.reward.shape}")
        if not arguments.is_traced(model, scale):
            paid = np.asarray(model.reward)[np.asarray(model.known)]
            if (outside := (paid < scale.r_min - 1e-6) | (paid > scale.r_max + 1e-6)).any():
                bounds = f"({scale.r_min:g}, {scale.r_max:g})"
                raise ValueError(f"a known pair pays {paid[outside][0]:g}, outside reward_bounds={bounds}; widen them")
