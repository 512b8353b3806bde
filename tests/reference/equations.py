"""Planning and distances on dense arrays. A model is (T [S, A, S], R [S, A], known [S, A])."""

import itertools
from fractions import Fraction

import numpy as np


def fixed_point(update, start, tol=1e-11):
    while np.abs((new := update(start)) - start).max() > tol:
        start = new
    return new


def optimal_q(t, r, gamma):
    return fixed_point(lambda q: r + gamma * t @ q.max(axis=1), np.zeros(r.shape))


def policy_values(t, r, gamma, policy):
    return np.linalg.solve(np.eye(len(r)) - gamma * np.einsum("sa,sat->st", policy, t), (policy * r).sum(axis=1))


def eq1(t, r, other_t, other_r, weights):
    return np.abs(r - other_r) + np.abs(t - other_t) @ weights


def eq3(t, r, other_t, other_r, gamma, r_min=0.0):
    weights = gamma * (optimal_q(other_t, other_r, gamma).max(axis=1) - r_min / (1 - gamma))
    return optimal_q(t, eq1(t, r, other_t, other_r, weights), gamma)


def eq7(model, other, values, gamma, epsilon, bounds=(0.0, 1.0)):
    """Maximises over every corner of the set of models that an unknown pair might have."""
    weights = gamma * np.maximum(values - bounds[0] / (1 - gamma), 0)
    slack = epsilon * (bounds[1] - bounds[0] + weights.max())
    corners = list(itertools.product(np.eye(len(values)), bounds))
    gap = np.zeros(model[1].shape)
    for pair in np.ndindex(gap.shape):
        sides = [[(t[pair], r[pair])] if known[pair] else corners for t, r, known in (model, other)]
        farthest = max(eq1(*one, *two, weights) for one, two in itertools.product(*sides))
        gap[pair] = farthest + slack * (int(model[2][pair]) + int(other[2][pair]))
    return gap


def eq8(gap, t, known, gamma, epsilon, d_max=np.inf):
    gap, cap = np.minimum(gap, d_max), np.max(d_max) / (1 - gamma)

    def update(d):
        return np.minimum(gap + gamma * np.where(known, t @ d.max(axis=1) + epsilon * d.max(), d.max()), cap)

    return fixed_point(update, np.zeros(gap.shape))


def eq10(model, values, sources, gamma, epsilon, d_max=np.inf, bounds=(0.0, 1.0)):
    bound = np.full(model[1].shape, bounds[1] / (1 - gamma))
    for source, q in sources:
        forward = eq8(
            eq7(model, source, q.max(axis=1), gamma, epsilon, bounds), model[0], model[2], gamma, epsilon, d_max
        )
        reverse = eq8(eq7(model, source, values, gamma, epsilon, bounds), source[0], source[2], gamma, epsilon, d_max)
        bound = np.minimum(bound, q + np.minimum(forward, reverse))
    return bound


def eq6(model, bound, gamma, v_max):
    t, r, known = model
    return fixed_point(lambda q: np.where(known, np.minimum(r + gamma * t @ q.max(axis=1), v_max), bound), bound)


def exact_values(t, r, gamma, policy=None):
    """Returns V by policy iteration in fractions, which no gamma can spoil. Rows are made to sum to exactly 1."""
    t, r, gamma = _fractions(t), _fractions(r), Fraction(gamma)
    t = t / t.sum(axis=-1, keepdims=True)
    followed = _fractions(np.eye(r.shape[1])[[0] * len(r)] if policy is None else policy)
    while True:
        followed = followed / followed.sum(axis=1, keepdims=True)
        matrix = _fractions(np.eye(len(r))) - gamma * (followed[..., None] * t).sum(axis=1)
        rows = np.column_stack([matrix, (followed * r).sum(axis=1)])
        for i in range(len(rows)):
            pivot = rows[i] / rows[i, i]
            rows -= np.outer(rows[:, i], pivot)
            rows[i] = pivot
        q = r + gamma * t @ rows[:, -1]
        if policy is not None or (q.max(axis=1) == rows[:, -1]).all():
            return rows[:, -1].astype(float)
        followed = _fractions(np.eye(r.shape[1])[q.argmax(axis=1)])


def _fractions(array):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, float))
