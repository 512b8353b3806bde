"""Equations 7 to 10 of the Lipschitz paper on users' arrays: upper bounds from partly learned models."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.arguments import Array
from jaxlrl.arrays import Number
from jaxlrl.compilation import in_threads, map_problems
from jaxlrl.distances import equations
from jaxlrl.dp.horizon import for_ever
from jaxlrl.dp.model import Model, check_rows
from jaxlrl.dp.precision import cast, wide_distribution
from jaxlrl.dp.support import Support
from jaxlrl.planning import tolerance
from jaxlrl.tables import forbid

_BLOCK_BYTES = 2**23
_SHARE = 1e-6
_NEAR_ONE = 0.995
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
        epsilon: the accuracy of known pairs: of transitions in L1 norm, and of rewards as a share of their range.
    """
    scale = _scale(gamma, epsilon, reward_bounds)
    _check_models([model, other], scale)
    values = _shaped("values", values, model.reward.shape[:1])
    return _near_one(lambda models: _eq7(*models, values, scale), [model, other], scale, values)


def lipschitz_bound(
    model: Model,
    values: Any,
    sources: Sequence[tuple[Model, Any]],
    *,
    gamma: float,
    epsilon: float,
    d_max: Any = math.inf,
    reward_bounds: tuple[float, float] = (0.0, 1.0),
    tol: float | None = None,
) -> Array:
    """Returns U-hat of Eq. 10, [S, A]: the least of Vmax and each source's bound of Eq. 9; -inf where forbidden.

    Args:
        model: what is known of the current task.
        values: [S] upper bound on its V*.
        sources: for each finished task, its model and an upper bound [S, A] on its Q*.
        d_max: the prior on the distance between models, a number or [S, A].
        tol: the largest error of a solve; by default a millionth of the largest distance.
    """
    scale, shape = _scale(gamma, epsilon, reward_bounds), model.reward.shape
    _check_models([model, *(source for source, _ in sources)], scale)
    values, d_max = _shaped("values", values, shape[:1]), prior(d_max, shape)
    limits, tables = _limits(d_max, tol, model.available), [_source_table(q, source) for source, q in sources]

    def least(models: list[Model]) -> Array:
        bound = jnp.full(shape, for_ever(scale.r_max, scale.gamma))
        for source, q in zip(models[1:], tables, strict=True):
            bound = jnp.minimum(bound, _eq9(models[0], values, source, q, scale, limits))
        return forbid(bound, model.available)

    return _near_one(least, [model, *(source for source, _ in sources)], scale, values, limits, tables)


def dissimilarity_bound(
    gap: Any,
    transitions: Any,
    known: Any,
    *,
    gamma: Number,
    epsilon: Number,
    d_max: Any = math.inf,
    tol: float | None = None,
    available: Any = None,
) -> Array:
    """Returns d-hat of Eq. 8, [..., S, A]: at or above the fixed point, and within `tol` of it up to rounding.

    Args:
        gap: [..., S, A] D-hat of Eq. 7.
        transitions: [..., S, A, S]. Rows of unknown pairs are ignored.
        known: [..., S, A] mask. The leading axes of the three arrays broadcast.
        epsilon: the accuracy of known pairs. Where gamma (1 + epsilon) >= 1, the equation needs a finite `d_max`, and
            the result is a bound that may be looser than `tol`.
        d_max: the prior, a number or [S, A]. It caps `gap`, and max(d_max) / (1 - gamma) caps the result.
        tol: by default a millionth of the largest distance.
        available: [S, A] mask of the allowed actions. The others are at distance 0.
    """
    scale = _scale(gamma, epsilon, (0.0, 1.0))
    gamma, epsilon = scale[:2]
    gap, known = arguments.array("gap", gap), arguments.mask("known", known, np.shape(known))
    if not isinstance(transitions, np.ndarray | jax.Array):
        transitions = arguments.array("transitions", transitions)
    shape = gap.shape[-2:]
    if len(shape) < 2 or transitions.shape[-3:] != (*shape, shape[0]) or known.shape[-2:] != shape:
        given = f"{gap.shape}, {transitions.shape} and {known.shape}"
        raise ValueError(f"gap, transitions and known must be [..., S, A], [..., S, A, S] and [..., S, A], got {given}")
    d_max, available = prior(d_max, shape), None if available is None else arguments.mask("available", available, shape)
    known, limits = known if available is None else known & available, _limits(d_max, tol, available)
    if not arguments.is_traced(gamma, epsilon, d_max) and gamma * (1 + epsilon) >= 1 and np.isinf(d_max).any():
        raise ValueError(f"Eq. 8 diverges at gamma {gamma} and epsilon {epsilon}; lower epsilon or give a finite d_max")
    if not arguments.is_traced(gap) and (gap < 0).any():
        raise ValueError(f"gap is a distance, but holds {gap.min():g}")
    return _near_one(lambda _: _solve_eq8(gap, transitions, known, scale, limits), [], scale, gap, transitions, limits)


def _solve_eq8(gap: Array, transitions: Array, known: Array, scale: equations.Scale, limits: equations.Limits) -> Array:
    numpy, shape = arguments.numpy_for(gap, transitions, known), gap.shape[-2:]
    if numpy is jnp:
        support, probability = Support(), Support().compact(transitions)
    else:
        support, probability = _compact_batch(np.asarray(transitions), known)
    lead = np.broadcast_shapes(gap.shape[:-2], probability.shape[:-3], known.shape[:-2])
    needed = math.prod(lead) * (math.prod(probability.shape[-3:]) + 3 * math.prod(shape)) * 2 * probability.itemsize
    machine.require(needed, f"Eq. 8 for {math.prod(lead):,} models needs", "solve fewer at once")

    def flat(table: Array, axes: int) -> Array:
        return numpy.broadcast_to(table, lead + table.shape[-axes:]).reshape(-1, *table.shape[-axes:])

    batch = flat(gap, 2), flat(probability, 3), flat(known, 2)
    return map_problems(_eq8, batch, (support, scale.gamma, scale.epsilon, limits)).reshape(lead + shape)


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


def _eq8(problem: tuple[Array, Array, Array], shared: tuple[Support, Array, Array, equations.Limits]) -> Array:
    (gap, probability, known), (support, gamma, epsilon, limits) = problem, shared
    rate = gamma * (1 + epsilon)
    highest = jnp.where(rate < 1, for_ever(jnp.minimum(gap, limits.d_max).max(), rate), jnp.inf)
    start = jnp.full(len(gap), jnp.minimum(highest, for_ever(jnp.max(limits.d_max), gamma)))
    if probability.dtype == np.float64:
        probability = wide_distribution(probability, 0)
    return equations.dissimilarity_bound(gap, Model(support, probability, gap, known), gamma, epsilon, limits, start)


def _limits(d_max: Array, tol: Any, available: Array | None) -> equations.Limits:
    tol = tolerance(tol)
    return (
        equations.Limits(d_max, 0.0, _SHARE, available) if tol is None else equations.Limits(d_max, tol, 0.0, available)
    )


def _near_one(
    compute: Callable[[list[Model]], Array], models: list[Model], scale: equations.Scale, *rest: Any
) -> Array:
    """Returns `compute(models)`, from float64 where gamma is so near 1 that float32 would lose the bound."""
    near = isinstance(scale.gamma, float) and scale.gamma > _NEAR_ONE
    if not near or arguments.uses_float64() or arguments.is_traced(models, scale, rest):
        return compute(models)
    with jax.enable_x64(True):
        wide = [
            cast(model, np.float64)._replace(probability=wide_distribution(model.probability, 0)) for model in models
        ]
        return compute(wide).astype(np.float32)


def _source_table(q: Any, source: Model) -> Array:
    """Returns a source's bound on Q*, with its state's value in place of a forbidden action's."""
    if (q := arguments.rewards("a source's q", q)).shape != source.reward.shape:
        raise ValueError(f"a source's q must have shape {source.reward.shape}, got {q.shape}")
    q = forbid(q, source.available)
    return forbid(q, q > -np.inf, q.max(axis=1, keepdims=True))


def _compact_batch(transitions: np.ndarray, known: np.ndarray) -> tuple[Support, np.ndarray]:
    """Returns the support that a batch of dense models shares, and their checked probabilities on it."""
    models = transitions.reshape(-1, *transitions.shape[-3:])
    shares, bits = np.array_split(models, min(machine.cores(), len(models))), f"u{models.itemsize}"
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


def _scale(gamma: Number, epsilon: Number, reward_bounds: tuple[float, float]) -> equations.Scale:
    arguments.require_discount("each of Eq. 7 to 10", gamma := arguments.discount(gamma))
    return equations.Scale(
        gamma,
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
            if (outside := (paid < scale.r_min * (1 + 1e-6)) | (paid > scale.r_max * (1 + 1e-6))).any():
                bounds = f"({scale.r_min:g}, {scale.r_max:g})"
                raise ValueError(f"a known pair pays {paid[outside][0]:g}, outside reward_bounds={bounds}; widen them")
