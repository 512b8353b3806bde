"""What the built-in parts of jaxlrl 0.1.0 compute on fixed inputs, which format 1 did not record."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxlrl import agents
from jaxlrl.agents import transfer
from jaxlrl.agents.parts import walk
from jaxlrl.execution.runner import Runner
from jaxlrl.experiment.definition import define
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks

SEEDS = np.arange(5)
SIZES: dict[str, Any] = {"num_tasks": 5, "episodes": 40, "horizon": 10}
_ANSWERS = Path(__file__).with_suffix(".json")


def trials() -> dict[str, agents.Agent]:
    """Returns an agent that shows each class at work."""
    rules = {
        "MaxQInit": transfer.MaxQInit(warmup_tasks=2),
        "SeenMaximum": transfer.SeenMaximum(warmup_tasks=2),
        "Lipschitz": transfer.Lipschitz(0.6, 1e-3, 0.01, online=True, warmup_tasks=3),
        "Backup": transfer.Backup(0.1, 0.01, 0.01, online=True, warmup_tasks=3),
        "Table": transfer.PoolMaximum(),
        "RMax": None,
    }
    learners = {"QLearning": agents.q_learning(0.5), "DelayedQ": agents.delayed_q(2, 0.001)}
    return {name: agents.rmax(4, tol=0.01, transfer=rule) for name, rule in rules.items()} | learners


def pool() -> Tasks:
    """Returns similar tasks in which no two values tie, so that rounding changes no action."""
    moves, rewards = np.sin(np.arange(3 * 8 * 3 * 8).reshape(3, 8, 3, 8) ** 2.0) ** 8, np.sin(np.arange(72.0) ** 2) ** 2
    moves, rewards = (0.95 * x[0] + 0.05 * x for x in (moves, rewards.reshape(3, 8, 3)))
    each = zip(moves / moves.sum(-1, keepdims=True), rewards, strict=True)
    return Tasks.from_mdps(MDP.from_arrays(t, r, 0.8, terminal=np.arange(8) == 7) for t, r in each)


def difference(agent: agents.Agent, runner: Runner) -> str | None:
    """Names a part of `agent` that no longer does what it did."""
    known = json.loads(_ANSWERS.read_text(encoding="utf-8"))
    names = dict.fromkeys(type(part).__name__ for part in walk(agent))
    experiment = define({name: one for name, one in trials().items() if name in names}, pool(), **SIZES)
    results = runner.results(experiment, range(len(experiment.cases)), SEEDS)
    for name, found in zip(experiment.agents, results.records()["discounted_return"].mean(axis=(2, 3)), strict=True):
        # As in any trial, one run may meet a tie all the same.
        if (np.abs(found - known[name]) > 1e-5).sum() > 1:
            return f"has a {name} that computes something else on fixed inputs than that of jaxlrl 0.1.0"
    return None
