"""How time and memory grow with each size."""

import numpy as np

from benchmarks import lifelong
from benchmarks.harness import main, measure
from benchmarks.planning import value_iteration
from jaxlrl import agents, envs


def planning(states, actions, successors, gammas):
    sizes = {"states": states, "actions": actions, "successors": successors, "gamma": gammas}
    for name, values in sizes.items():
        for value in values:
            tasks = envs.random_tasks(**{"states": 200, "pool_size": 4, name: value})
            x = ("1 / (1 - gamma)", round(1 / (1 - value))) if name == "gamma" else (name, value)
            yield value_iteration(f"4 random MDPs, {name} {value}", tasks, scaling=(f"Value iteration: {x[0]}", x[1]))


def lifetimes(seeds, episodes, tasks, sizes, sources):
    tight, few = lifelong.baseline_pool(), min(seeds)
    for count in seeds:
        yield lifelong.versus("RMax", "tight grid", tight, count, scaling=("RMax: seeds", count))
    for count in episodes:
        scaling = "RMax: episodes", count
        yield lifelong.versus("RMax", f"{count} episodes", tight, few, episodes=count, scaling=scaling)
    for count in tasks:
        order, scaling = tuple(np.resize(range(5), count).tolist()), ("LRMax(0.1): tasks", count)
        yield lifelong.versus("LRMax(0.1)", f"{count} tasks", tight, 2, order=order, scaling=scaling)
    for size in sizes:
        call = lifelong.ours("unsaturated", envs.tight(size=size), 2)
        yield measure(
            f"unsaturated, {size} x {size} grid, 2 seeds", call, scaling=("Unsaturated LRMax: states", size**2)
        )
    for count in sources:
        call = lifelong.ours(agents.lrmax(0.3, 1e-5, count), tight, 2, order=None, num_tasks=2 * max(sources))
        work = f"unsaturated, {count} sources of {2 * max(sources)} tasks, 2 seeds"
        yield measure(work, call, scaling=("Unsaturated LRMax: sources", count))


def rows(
    states=(100, 316, 1000),
    actions=(2, 20),
    successors=(2, 20, 200),
    gammas=(0.9, 0.99, 0.999),
    seeds=(8, 64, 640),
    episodes=(2000, 20000),
    tasks=(15, 100),
    sizes=(11, 35, 50),
    sources=(2, 20),
):
    yield from planning(states, actions, successors, gammas)
    yield from lifetimes(seeds, episodes, tasks, sizes, sources)


if __name__ == "__main__":
    main(rows)
