"""Small MDPs and helpers that several test files use."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import given, settings, strategies

import jaxlrl as lrl

ROOT = Path(__file__).parents[1]
run = functools.partial(lrl.run, progress=False)


def for_many_seeds(count):
    """Runs a test with a fixed sample of seeds, as its argument `seed`."""
    fixed = settings(max_examples=count, derandomize=True, deadline=None, database=None)
    return lambda test: fixed(given(seed=strategies.integers(0, 2**32 - 1))(test))


def similar_tasks(rng, count=2, states=5, actions=2, spread=None, signed=False, terminal=False, gamma=0.9):
    """Returns dense tasks around a random one. With `terminal`, the last state is terminal in some of them."""
    spread = rng.choice([0.003, 0.03, 0.5]) if spread is None else spread

    def tables():
        return rng.dirichlet(np.full(states, 0.4), (states, actions)), rng.uniform(-signed, 1, (states, actions))

    shared, mdps = tables(), []
    for _ in range(count):
        t, r = ((1 - spread) * common + spread * own for common, own in zip(shared, tables(), strict=True))
        ends = (np.arange(states) == states - 1) & (terminal and rng.random() < 0.8)
        mdps.append(lrl.MDP.from_arrays(t, r, gamma, terminal=ends))
    return lrl.Tasks.from_mdps(mdps)


def sparse_arrays(rng, rewards=(-2, -1, 0, 0, 0.5, 1), ending=0.15):
    """Returns transitions, rewards and a terminal mask with few successors, so that chains cycle and fall apart."""
    states, actions = rng.integers(2, 7), rng.integers(1, 3)
    transitions = np.eye(states)[rng.integers(states, size=(2, states, actions))]
    share = rng.choice([0, 0, 0.25, 0.5], (states, actions, 1))
    terminal = (rng.random(states) < ending) & (np.arange(states) > 0)
    return share * transitions[0] + (1 - share) * transitions[1], rng.choice(rewards, (states, actions)), terminal


def partly_known(rng, mdp, share=None):
    """Returns an exact model (T, R, known) of some pairs, with junk at the others."""
    known = rng.random(mdp.rewards.shape) < (rng.choice([0.5, 0.9, 1.0]) if share is None else share)
    return np.where(known[..., None], mdp.transitions, 3.0), np.where(known, mdp.rewards, 0.25), known


def line(goal, cells=5, start=0, gamma=0.95):
    """A row of cells with the actions left and right, and a terminal goal that pays 1."""
    goal, moves = (goal + 1, 1), [(-1, 0), (1, 0)]
    return lrl.envs.grid(cells, 1, start=(start + 1, 1), rewards={goal: 1}, terminal=[goal], moves=moves, gamma=gamma)


def python(*args, check=True, env=None, **options):
    """Runs Python in a process of its own."""
    command, env = [sys.executable, *map(str, args)], os.environ | (env or {})
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def taxi():
    import gymnasium

    return max(name for name in gymnasium.registry if name.startswith("Taxi-"))
