"""The figures of *Policy and Value Transfer in Lifelong Reinforcement Learning*."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, analysis, envs, jumpstart, plot
from jaxlrl.agents import transfer
from jaxlrl.papers.figure import Figure, panels

WORLDS_2 = {"Lava World": envs.lava_world, "Four Rooms": envs.four_rooms, "Octogrid": envs.octogrid}
POLICIES: dict[str, Callable[..., Any]] = {
    "average": jumpstart.average_policy,
    "action prior": jumpstart.action_prior,
    "uniform": jumpstart.uniform_policy,
    "belief": jumpstart.belief_policy,
    "optimised": jumpstart.optimized_policy,
}
STEPS = 100


def _compute_2(seeds: int, out: Path) -> xr.Dataset:
    def measure(policy: Any, tasks: lrl.Tasks) -> xr.Dataset:
        exact = {"cumulative_reward": ("step", np.asarray(jumpstart.cumulative_reward(policy, tasks, STEPS)))}
        sampled = {"sampled": jumpstart.sampled_reward(policy, tasks, STEPS, seeds)}
        return xr.Dataset(exact | sampled | {"expected_value": float(jumpstart.expected_value(policy, tasks))})

    pools = [make() for make in WORLDS_2.values()]  # type: ignore[operator]
    nested = [[measure(make(tasks), tasks) for make in POLICIES.values()] for tasks in pools]
    data: Any = xr.combine_nested(nested, ["world", "agent"])
    data = data.assign_coords(world=list(WORLDS_2), agent=list(POLICIES))
    out.mkdir(parents=True, exist_ok=True)
    data.to_netcdf(out / "curves.nc", engine="h5netcdf")
    return data


def _draw_2(data: xr.Dataset) -> dict[str, Any]:
    picture, axes = panels(1, 3, (4.2, 3.6))
    for ax, world in zip(axes, WORLDS_2, strict=True):
        plot.curves(data["cumulative_reward"].sel(world=world), "step", ax, legend=ax is axes[-1]).set_title(world)
        sampled = analysis.interval(data["sampled"].sel(world=world))
        for name in POLICIES:
            band = sampled.sel(agent=name)
            ax.fill_between(band["step"], band["low"], band["high"], color=plot.color(name), alpha=0.15, lw=0)
    picture.suptitle("Exact means, and 95% intervals of sampled episodes", fontsize="medium")
    return {"": picture}


def _table_2(data: xr.Dataset) -> pd.DataFrame:
    last = data.sel(step=STEPS, drop=True)
    sampled = analysis.summary(last[["sampled"]], ["sampled"])
    return last[["expected_value", "cumulative_reward"]].to_dataframe(sampled.index.names).join(sampled)


FIGURE_2 = Figure("MaxQInit paper, Figure 2: jumpstart policies", 1000, _compute_2, _draw_2, _table_2)

GOALS: dict[str, Any] = {"episodes": 100, "horizon": 100, "restart": True}
WORLDS_3 = {"Tight goals": envs.tight_goals, "Spread goals": envs.spread_goals}
LEARNERS: dict[str, Callable[..., agents.Agent]] = {
    "Q-learning": agents.q_learning,
    "R-Max": agents.rmax,
    "Delayed Q (0.1)": functools.partial(agents.delayed_q, 5, 0.1),
    "Delayed Q (0.001)": functools.partial(agents.delayed_q, 5, 0.001),
}
BOUNDS = {
    "Vmax": transfer.Vmax(),
    "UO(M, Q*)": transfer.PoolMaximum(),
    "UO(M-hat, Q*)": transfer.SeenMaximum(delta=0.05),
    "MaxQInit": transfer.MaxQInit(delta=0.05),
}
TABLES = {"zero": transfer.Zero(), "average Q": transfer.AverageQ()}


def _compute_3(seeds: int, out: Path) -> dict[tuple[str, str], xr.Dataset]:
    found = {}
    for learner, make in LEARNERS.items():
        rules = BOUNDS | (TABLES if learner == "Q-learning" else {})
        named = {name: make(transfer=rule, v_max=1.0) for name, rule in rules.items()}
        for world, tasks in WORLDS_3.items():
            found[world, learner] = lrl.run(named, tasks(), seeds, 100, **GOALS, out=out / f"{world}, {learner}")
    return {(world, learner): found[world, learner] for world in WORLDS_3 for learner in LEARNERS}


def _draw_3(found: dict[tuple[str, str], xr.Dataset]) -> dict[str, Any]:
    picture, axes = panels(len(WORLDS_3), len(LEARNERS), (3.6, 3.0))
    for ax, (key, results) in zip(axes, found.items(), strict=True):
        plot.by_episode(results, "reward", ax=ax, legend=False).set_title(", ".join(key), fontsize="medium")
    picture.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return {"": picture}


def _table_3(found: dict[tuple[str, str], xr.Dataset]) -> pd.DataFrame:
    tables = {key: analysis.summary(results, ["reward", "final_reward"]) for key, results in found.items()}
    return pd.concat(tables, names=["world", "learner"])


FIGURE_3 = Figure("MaxQInit paper, Figure 3: learners and initialisations", 10, _compute_3, _draw_3, _table_3)

WARMUPS = (20, 40, 60)


def _compute_4(seeds: int, out: Path) -> xr.Dataset:
    """Each agent is scored on the 60 tasks that follow its warm-up, which are numbered from 1 here."""
    named = {"Vmax": agents.delayed_q(v_max=1.0)}
    named |= {
        f"MaxQInit after {n}": agents.delayed_q(transfer=transfer.MaxQInit(warmup_tasks=n), v_max=1.0) for n in WARMUPS
    }
    results = lrl.run(named, envs.corner_goals(), seeds, max(WARMUPS) + 60, **GOALS, out=out)[["reward"]]
    scored = [results.isel(agent=[i], task=slice(n, n + 60)).drop_vars("task") for i, n in enumerate((0, *WARMUPS))]
    return xr.concat(scored, "agent").assign_coords(task=np.arange(1, 61))


def _draw_4(results: xr.Dataset) -> dict[str, Any]:
    picture, (ax,) = panels()
    plot.by_episode(results, "reward", ax=ax).set_title("Delayed Q on corner goals", fontsize="medium")
    return {"": picture}


def _table_4(results: xr.Dataset) -> pd.DataFrame:
    return analysis.summary(results, ["reward", "final_reward"])


FIGURE_4 = Figure("MaxQInit paper, Figure 4: how many warm-up tasks", 30, _compute_4, _draw_4, _table_4)
