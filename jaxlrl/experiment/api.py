"""`run` and `sweep`."""

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import tqdm
import xarray as xr

from jaxlrl import arguments
from jaxlrl.agents import Agent
from jaxlrl.experiment import sizing
from jaxlrl.experiment.batch import Batch, with_regret
from jaxlrl.experiment.cluster import Cluster
from jaxlrl.experiment.definition import Experiment, define, parse_seeds
from jaxlrl.experiment.local import Local
from jaxlrl.experiment.store import LAZY_BYTES, Store

_HELD = 4  # Batches in memory at once: being filled, encoded and written.


def run(
    agents: Mapping[str, Agent] | Agent,
    tasks: Any,
    seeds: Any = 1,
    num_tasks: int | None = None,
    *,
    episodes: int,
    horizon: int,
    order: Any = None,
    out: str | os.PathLike[str] | None = None,
    over: Mapping[str, Any] | None = None,
    unscored_tasks: int = 0,
    bin_size: int = 1,
    restart: bool = False,
    diagnostics: bool = False,
    audit: bool = False,
    trajectory: bool = False,
    driver: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    shard: str | tuple[int, int] | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Runs every agent through a lifetime of tasks, once for each seed.

    Returns `discounted_return`, `reward` and `regret` as (agent, seed, task, episode), and `optimal_return` and
    `task_index` as (seed, task). Tasks and episodes count from 1. A seed's results depend on no other seed.

    Args:
        agents: names and agents.
        tasks: `Tasks`, `FreshTasks` or one `MDP`.
        seeds: a count, or a list. A seed draws its sequence of tasks, the same for every agent.
        num_tasks: the scored tasks of a lifetime; by default 1, or those of `order`.
        episodes: of each task.
        horizon: the most steps of an episode.
        order: indices into the pool, which fix one sequence for all seeds.
        out: a folder that takes the results batch by batch. The same call resumes; more seeds add to it.
        over: a grid of settings; see `sweep`.
        unscored_tasks: warm-up tasks that come first, and are learned from but not recorded.
        bin_size: record only the mean of every so many episodes. A bin is labelled by its last episode.
        restart: after a terminal state, go on from the start until the episode's steps are used up.
        diagnostics: also record `update_step`, `pairs_known` and the rules' own measures at each model update.
        audit: also record how the transferred bound compares with the true Q*; see `analysis.audit`.
        trajectory: also record `step_state`, `step_action`, `step_reward` and `step_next_state`.
        driver: "sequential" (run by run, the default on a CPU) or "vmap" (the default elsewhere).
        batch_size: the most seeds in one batch; by default what suits the memory. It never changes a result.
        client: a Dask client, cluster or scheduler's address, whose workers do the computing.
        shard: "I/N" computes every Nth seed from the Ith, counted from 0, for job arrays that share one `out`.
        progress: show a progress bar once the call has taken two seconds.
    """
    experiment = define(
        agents,
        tasks,
        episodes=episodes,
        horizon=horizon,
        num_tasks=num_tasks,
        order=order,
        over=over,
        unscored_tasks=unscored_tasks,
        bin_size=bin_size,
        restart=restart,
        diagnostics=diagnostics,
        audit=audit,
        trajectory=trajectory,
    )
    how = {"driver": driver, "batch_size": batch_size, "client": client, "progress": progress}
    return execute(experiment, seeds, out=out, shard=shard, **how)


def sweep(agents: Mapping[str, Agent] | Agent, tasks: Any, over: Mapping[str, Any], **options: Any) -> xr.Dataset:
    """Runs a grid of settings, each of which becomes a dimension after `agent`. It takes the `options` of `run`.

    Settings that are numbers share batches and one compilation.

    Args:
        tasks: as for `run`, or a function that makes them, such as `envs.tight`, whose parameters can be swept.
        over: for each name, a list of values, or a dict of labels and values. A name is a setting of the agents (those
            without it are computed once) or a parameter of `tasks`. The prefix `agent_` or `tasks_` settles which.
    """
    return run(agents, tasks, over=over, **options)


def execute(experiment: Experiment, seeds: Any = 1, *, out: Any = None, shard: Any = None, **how: Any) -> xr.Dataset:
    """Returns the results of `seeds`, and computes those that `out` lacks. `how` is the rest of `run`'s arguments."""
    requested, seeds = parse_seeds(seeds, shard)
    size = sizing.estimate(experiment, len(seeds))
    if out is None:
        sizing.check_results_fit(size.memory, "raise bin_size, or pass out= to keep them on disk")
        return with_regret(_in_memory(experiment, seeds, None, **how))
    if how.get("client") is None:
        # A fault of the agents or the tasks should show before the folder is claimed for them.
        working_memory(experiment, how.get("driver"))
    store = Store.claim(out, experiment, requested)
    for _ in range(2):
        missing = seeds[~np.isin(seeds, np.concatenate([[], *store.index().values()]))]
        store.set_damaged_aside()
        store.check_room(size.disk * len(missing) // len(seeds))
        if len(missing) == len(seeds) and size.disk <= LAZY_BYTES:
            return with_regret(_in_memory(experiment, seeds, store, **how)).assign_attrs(store.attrs)
        _compute(experiment, missing, None, store, **how)
        # Damage within a file shows only when it is read, and its seeds are then computed again.
        if (results := store.read(seeds)) is not None and results.sizes["seed"] == len(seeds):
            return results
    raise OSError(f"the batches written to {out} cannot be read back")


def working_memory(experiment: Experiment, driver: str | None = None) -> int:
    """Returns about how many bytes this machine needs to compute and store the experiment, beyond the libraries'."""
    machine, batch = Local(driver), Batch(experiment, np.zeros(1, int))
    calls = (machine.capacity(batch, group).bytes for group in experiment.groups)
    return (
        machine.threads * max(calls) + _HELD * sizing.estimate(experiment, machine.seeds_per_batch(experiment, 1)).disk
    )


def _in_memory(experiment: Experiment, seeds: np.ndarray, store: Store | None, **how: Any) -> xr.Dataset:
    whole = Batch(experiment, seeds)
    _compute(experiment, seeds, whole, store, **how)
    return whole.dataset()


def _compute(
    experiment: Experiment,
    seeds: np.ndarray,
    whole: Batch | None,
    store: Store | None,
    driver: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> None:
    """Computes `seeds` in batches, which go into `whole`, into `store`, or both."""
    batch_size = None if batch_size is None else arguments.integer("batch_size", batch_size)
    if not len(seeds):
        return
    quiet, runs = not arguments.flag("progress", progress), len(seeds) * len(experiment.cases)
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
    connection: Any = contextlib.nullcontext(Local(driver)) if client is None else Cluster.connect(client, driver)
    bar = tqdm.tqdm(total=runs, unit="run", disable=quiet, delay=2, mininterval=interval, leave=False)
    with connection as machine, bar:
        count = min(batch_size or machine.seeds_per_batch(experiment, len(seeds)), len(seeds))
        if whole is None:
            sizing.check_results_fit(_HELD * sizing.estimate(experiment, count).disk, "raise bin_size")
        spans = (slice(first, first + count) for first in range(0, len(seeds), count))
        batches = (whole.part(rows) if whole else Batch(experiment, seeds[rows]) for rows in spans)
        with contextlib.closing(machine.compute(batches, bar.update)) as finished:
            for batch in finished:
                if store:
                    store.write(batch.dataset())
