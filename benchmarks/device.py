"""Everything for a GPU: its tests, steps a second against seeds, Figure 1, and the kernels against its bandwidth."""

import subprocess
import sys

import jax
import jax.numpy as jnp

import jaxlrl as lrl
from benchmarks import distances, lifelong, planning
from benchmarks.harness import main, measure
from jaxlrl import envs
from jaxlrl.papers.lipschitz import figure_1_agents


def bandwidth(states, actions, sweeps=100):
    """`optimal_return` makes an exact number of sweeps, each of which reads the float64 tables once."""
    array, total = jnp.ones(states * states * actions), jax.jit(jnp.sum)
    reading = measure(f"reading {array.nbytes / 1e6:.0f} MB", lambda: total(array))
    reading.note = f"{array.nbytes / reading.warm / 1e9:.0f} GB/s"
    yield reading
    pools = {
        "one dense MDP": envs.random_mdp(0, states, actions, None),
        f"{states} grids": envs.tight(pool_size=states),
    }
    for work, tasks in pools.items():
        row = measure(f"{sweeps} sweeps of {work}", lambda tasks=tasks: lrl.optimal_return(tasks, sweeps))
        rate = 8 * tasks.probability.size * sweeps / row.warm
        row.note = f"{rate / 1e9:.0f} GB/s, {rate * reading.warm / array.nbytes:.0%} of that"
        yield row


def rows(seeds=(128, 1024, 8192, 65536), figure_seeds=1000, states=4000, actions=8, pairs=1024):
    tight = lifelong.baseline_pool()
    for count in seeds:
        call = lifelong.ours("RMax", tight, count, bin_size=100, driver="vmap")
        row = measure(f"RMax, vmap driver, {count} seeds", call, scaling=("RMax: seeds", count))
        row.note = f"{count * 300_000 / row.warm:.2e} steps a second"
        yield row
    call = lifelong.ours(figure_1_agents(None), tight, figure_seeds, bin_size=100)
    yield measure(f"Figure 1's seven agents, {figure_seeds} seeds", call)
    yield from bandwidth(states, actions)
    yield planning.value_iteration(f"{pairs} grids", envs.tight(pool_size=pairs))
    yield distances.eq8(pairs, 11, 0.7)


if __name__ == "__main__":
    # First, and in a process of their own, since JAX keeps a GPU's memory once it has used it.
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], check=True)
    main(rows)
