"""`run` and `sweep`."""

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from jaxlrl import machine
from jaxlrl.agents import Agent
from jaxlrl.execution import sizing
from jaxlrl.execution.runner import runner
from jaxlrl.experiment.definition import Experiment, define, parse_seeds
from jaxlrl.sequences import TaskSequence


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
    continuing: bool = False,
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

    Returns `discounted_return`, `reward`, `regret` and `reward_regret` as (agent, seed, task, episode), and
    `optimal_return`, `optimal_reward` and `task_index` as (seed, task). Tasks and episodes count from 1. A seed's
    results depend on no other seed.

    Args:
        agents: names and agents.
        tasks: `Tasks`, `FreshTasks` or one `MDP`.
        seeds: a count, or a list. A seed draws its sequence of tasks, the same for every agent.
        num_tasks: the scored tasks of a lifetime; by default 1, or those of `order`.
        episodes: of each task.
        horizon: the most steps of an episode.
        order: indices into the pool, which fix one sequence for all seeds.
        out: a folder that takes the results batch by batch. Only what it lacks is computed, so the same call resumes,
            and a call may add seeds, agents and swept values.
        over: a grid of settings; see `sweep`.
        unscored_tasks: warm-up tasks that come first, and are learned from but not recorded.
        bin_size: record only the mean of every so many episodes. A bin is labelled by its last episode.
        restart: after a terminal state, go on from the start until the episode's steps are used up.
        continuing: never go back to the start but from a terminal state, so that episodes are only bins of steps.
            Regret is then measured against the best long-run reward per step.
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
        tasks.renewed() if isinstance(tasks, TaskSequence) and (out is not None or client is not None) else tasks,
        episodes=episodes,
        horizon=horizon,
        num_tasks=num_tasks,
        order=order,
        over=over,
        unscored_tasks=unscored_tasks,
        bin_size=bin_size,
        restart=restart,
        continuing=continuing,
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
            `learner` and `transfer` are settings too. Under an agent's name, a dict gives it a grid of its own.
    """
    return run(agents, tasks, over=over, **options)


def execute(experiment: Experiment, seeds: Any = 1, *, out: Any = None, shard: Any = None, **how: Any) -> xr.Dataset:
    """Returns the results of `seeds`, and computes those that `out` lacks. `how` is the rest of `run`'s arguments."""
    requested, seeds = parse_seeds(seeds, shard)
    with runner(**how) as computer:
        if out is not None:
            from jaxlrl.storage.extending import extend  # Importing HDF5 takes a while.

            return extend(out, experiment, requested, seeds, computer)
        needed = sizing.estimate(experiment, len(seeds)).memory
        machine.require(needed, "the results need", "raise bin_size, or pass out= to keep them on disk")
        return computer.results(experiment, range(len(experiment.cases)), seeds).dataset()
