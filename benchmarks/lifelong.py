"""Lifelong runs under both drivers, against the Numba baseline on the same tasks, order and cores."""

import functools

import numpy as np

import jaxlrl as lrl
from benchmarks import scalar_baseline as baseline
from benchmarks.harness import Row, agreeing, main, measure
from benchmarks.planning import renumbered, taxi
from jaxlrl import agents, envs
from jaxlrl.papers.lipschitz import figure_1_agents

AGENTS = figure_1_agents(max_sources=None) | {
    "unsaturated": agents.lrmax(0.3, 1e-5),
    "Q-learning": agents.q_learning(),
    "Delayed Q": agents.delayed_q(),
    "Backup(0.2)": agents.backup_rmax(0.2),
}
# The baseline lacks the last two. They are timed against its nearest agents, whose returns differ.
SETTINGS = baseline.FIGURE_1 | {"unsaturated": baseline.UNSATURATED, "Q-learning": None}
STAND_INS = {"Delayed Q": "Q-learning", "Backup(0.2)": "LRMax(0.2)"}


def baseline_pool():
    return lrl.Tasks.from_mdps(envs.tight_task(*task) for task in baseline.TIGHT_POOL)


def ours(name, tasks, seeds, order=baseline.TIGHT_ORDER, episodes=2000, **options):
    options = {"order": order, "episodes": episodes, "horizon": 10, "progress": False} | options
    return lambda: (
        lrl.run(AGENTS[name] if isinstance(name, str) else name, tasks, seeds, **options)["discounted_return"].values
    )


def peer(name, tasks, seeds, order=baseline.TIGHT_ORDER, episodes=2000):
    pool = baseline.make_pool(tasks.transitions, tasks.transition_rewards, int(tasks.start[0].argmax()), tasks.gamma)
    settings = SETTINGS[STAND_INS.get(name, name)]
    function, *agent = (baseline.q_learning,) if settings is None else (baseline.rmax_family, settings)
    function(pool, np.array(order[:1]), 1, 1, 1, *agent)
    return functools.partial(function, pool, np.array(order), seeds, episodes, 10, *agent)


def versus(name, work, tasks, seeds, *, vmap=False, scaling=None, **sizes):
    """Means must agree within 3%, or as closely as fewer than 32 seeds allow."""
    peers = {"baseline": peer(name, tasks, seeds, **sizes)}
    if vmap:
        peers["vmap driver"] = ours(name, tasks, seeds, driver="vmap", **sizes)
    check = None if name in STAND_INS else agreeing(0.03 * max(32 / seeds, 1) ** 0.75)
    row = measure(f"{name}, {work}, {seeds} seeds", ours(name, tasks, seeds, **sizes), peers, check, scaling)
    row.note = f"(the baseline runs {STAND_INS[name]})" if name in STAND_INS else ""
    return row


def features(tasks, seeds):
    """Yields the cost of each option, beside plain LRMax(0.1)."""
    plain = {"without": ours("LRMax(0.1)", tasks, seeds)}
    for option in ({"audit": True}, {"diagnostics": True}, {"trajectory": True}, {"bin_size": 100}):
        count = max(seeds // 8, 1) if "diagnostics" in option else seeds
        without = {"without": ours("LRMax(0.1)", tasks, count)}
        yield measure(f"LRMax(0.1) with {option}, {count} seeds", ours("LRMax(0.1)", tasks, count, **option), without)
    lifetime, rules = {"order": None, "num_tasks": 15}, agents.transfer
    others = {
        "fresh tasks": ours("LRMax(0.1)", envs.tight(pool_size=None), seeds, **lifetime),
        "3 unscored tasks": ours("LRMax(0.1)", tasks, seeds, unscored_tasks=3),
        "a prior for each pair": ours(agents.lrmax(np.full((121, 4), 0.1)), tasks, seeds),
        "LRMax, online prior from task 6": ours(agents.lrmax(online=True, warmup_tasks=5), tasks, seeds),
        "Backup, online prior from task 6": ours(agents.backup_rmax(warmup_tasks=5), tasks, seeds),
        "Q-learning with the Lipschitz bound": ours(agents.q_learning(transfer=rules.Lipschitz(0.1)), tasks, seeds),
        "Delayed Q from UO(M-hat, Q*)": ours(agents.delayed_q(transfer=rules.SeenMaximum()), tasks, seeds),
        "RMax, terminal goals and restarts": ours("RMax", envs.spread_goals(), seeds, restart=True),
        "RMax on Taxi": ours("RMax", envs.from_gymnasium(taxi()), seeds, **lifetime),
    }
    for work, call in others.items():
        yield measure(f"{work}, {seeds} seeds", call, {"LRMax(0.1)": plain["without"]})


def rows(seeds=64, few_seeds=4, size=31, states=121, only=tuple(AGENTS)):
    tight, figure_1 = baseline_pool(), []
    for name in only:
        yield (row := versus(name, "tight grid", tight, seeds, vmap=True))
        figure_1 += [row] * (name in baseline.FIGURE_1)
    if len(figure_1) == len(baseline.FIGURE_1):
        total = measure("", ours(figure_1_agents(None), tight, seeds))
        peers = {name: sum(row.peers[name] for row in figure_1) for name in figure_1[0].peers}
        yield Row(f"Figure 1's seven agents, {seeds} seeds", total.first_call, total.warm, total.peak_bytes, peers)
    inputs = {
        f"{size} x {size} grid": envs.tight(size=size),
        "random, 5 successors": envs.random_tasks(states=states),
        f"random, {states} successors": envs.random_tasks(states=states, successors=None),
        "renumbered grid": renumbered(tight),
        "gamma 0.99": envs.tight(gamma=0.99),
    }
    for work, tasks in inputs.items():
        for name in ("RMax", "LRMax(0.1)", "unsaturated", "Q-learning"):
            slow = name.startswith(("LR", "un")) and "renumbered" not in work
            yield versus(name, work, tasks, few_seeds if slow else 4 * few_seeds)
    for name in ("RMax", "LRMax(0.1)", "Q-learning"):
        yield versus(name, "tight grid", tight, 1)
    yield from features(tight, 4 * few_seeds)


if __name__ == "__main__":
    main(rows)
