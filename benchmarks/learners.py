"""UCBVI and PSRL against the Numba baseline on the same task and cores, and the other standard learners."""

import functools

import jaxlrl as lrl
from benchmarks import lifelong, scalar_baseline, scalar_learners
from benchmarks.harness import agreeing, main, measure
from jaxlrl import agents, envs

SETTINGS = {"ucbvi": (0.1,), "psrl": (1.0, 0.5)}


def ours(agent, mdp, seeds, episodes, horizon):
    options = {"episodes": episodes, "horizon": horizon, "progress": False}
    return lambda: lrl.run(agent, mdp, seeds, **options)["discounted_return"].values


def versus(name, work, mdp, *sizes):
    pool = scalar_baseline.make_pool(mdp.transitions[None], mdp.transition_rewards[None], mdp.start.argmax(), mdp.gamma)
    peer = functools.partial(getattr(scalar_learners, name), pool)
    peer(1, 1, 1, *SETTINGS[name])
    peers, call = (
        {"baseline": lambda: peer(*sizes, *SETTINGS[name])},
        ours(getattr(agents, name)(*SETTINGS[name]), mdp, *sizes),
    )
    return measure(f"{name}, {work}, {sizes[0]} seeds", call, peers, agreeing(0.03 * max(32 / sizes[0], 1) ** 0.5))


def rows(seeds=64, few_seeds=2, episodes=2000):
    grid = lifelong.baseline_pool()[0]
    for name in SETTINGS:
        yield versus(name, "RiverSwim", envs.river_swim(), seeds, episodes // 2, 20)
        yield versus(name, "tight grid", grid, few_seeds if name == "psrl" else seeds, episodes, 10)
    others = {"mbie_eb": (agents.mbie_eb(), agents.rmax()), "q_ucb": (agents.q_ucb(), agents.q_learning())}
    for name, pair in others.items():
        call, beside = (ours(agent, grid, seeds, episodes, 10) for agent in pair)
        yield measure(f"{name}, tight grid, {seeds} seeds", call, {f"our {type(pair[1].learner).__name__}": beside})


if __name__ == "__main__":
    main(rows)
