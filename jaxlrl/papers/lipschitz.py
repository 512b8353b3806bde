"""The figures of *Lipschitz Lifelong Reinforcement Learning*, with the settings behind the published plots."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, analysis, envs, plot
from jaxlrl.papers.figure import Figure, panels

TIGHT: dict[str, Any] = {"episodes": 2000, "horizon": 10}


def figure_1_agents(max_sources: int | None = 1) -> dict[str, agents.Agent]:
    """The seven agents of Figure 1. The published runs kept only the first task as a source."""
    lipschitz: dict[str, Any] = {"max_sources": max_sources}
    warmup: dict[str, Any] = {"p_min": 0.2, "delta": 0.1}
    return {
        "RMax": agents.rmax(),
        "LRMax": agents.lrmax(**lipschitz),
        "LRMax(0.2)": agents.lrmax(0.2, **lipschitz),
        "LRMax(0.1)": agents.lrmax(0.1, **lipschitz),
        "MaxQInit": agents.maxqinit(**warmup),
        "LRMaxQInit": agents.lrmaxqinit(**lipschitz, **warmup),
        "LRMaxQInit(0.1)": agents.lrmaxqinit(0.1, **lipschitz, **warmup),
    }


def _compute_1(seeds: int, out: Path) -> xr.Dataset:
    return lrl.run(figure_1_agents(), envs.tight(), seeds, 15, **TIGHT, out=out)


def _draw_1(results: xr.Dataset) -> dict[str, Any]:
    (a, (by_task,)), (b, (by_episode,)), (c, (single,)) = panels(), panels(), panels()
    plot.by_task(results, relative_to="RMax", ax=by_task).set_title("By task", fontsize="medium")
    plot.by_episode(results, relative_to="RMax", smooth=100, ax=by_episode).set_title("By episode", fontsize="medium")
    for agent, tasks in {"RMax": [1], "LRMax(0.1)": [1, 2], "MaxQInit": [11, 12]}.items():
        for task in tasks:
            one = results.sel(task=[task])
            final = analysis.per_seed(one, "final_discounted_return").sel(agent="RMax", drop=True)
            smooth = one["discounted_return"].sel(agent=[agent]).rolling(episode=100, center=True, min_periods=1).mean()
            plot.curves(analysis.relative(smooth.compute(), final), "episode", single)
    single.set_ylabel("Discounted return / RMax's final")
    single.set_title("Single tasks", fontsize="medium")
    return {"a": a, "b": b, "c": c}


def _table_1(results: xr.Dataset) -> pd.DataFrame:
    table = analysis.summary(results, ["discounted_return", "regret"])
    for first, last in ((2, 11), (12, 15)):
        ratio = analysis.ratio(results.sel(task=slice(first, last)), "RMax")
        table[f"over RMax, tasks {first}-{last}"] = ratio["mean"].to_series()
    return table


FIGURE_1 = Figure("Lipschitz paper, Figure 1a-c: seven agents on the tight grid", 10, _compute_1, _draw_1, _table_1)

PRIORS_1D = [1.0, 0.8, 0.5, 0.2, 0.0]
_LAST_UPDATES = 50


def _compute_1d(seeds: int, out: Path) -> xr.Dataset:
    """Returns the three rates, in percent, for each seed."""
    both, over = {"RMax": agents.rmax(), "LRMax": agents.lrmax()}, {"d_max": PRIORS_1D, "epsilon": [1e-2, 1e-6]}
    options = TIGHT | {"order": [0, 1], "unscored_tasks": 1, "bin_size": 100, "diagnostics": True}
    results = lrl.sweep(both, envs.tight(pool_size=2), over, seeds=seeds, out=out, **options).isel(task=0).compute()
    steps = results["update_step"]
    late = steps.where(
        xr.DataArray(np.arange(steps.sizes["update"]), dims="update") >= steps.count("update") - _LAST_UPDATES
    )

    def over_rmax(values: xr.DataArray) -> xr.DataArray:
        return analysis.relative(analysis.of_agent(values, "LRMax"), analysis.of_agent(values, "RMax"))

    rates = {
        "rho_Lip": analysis.of_agent(results["bound_use"], "LRMax").mean("update"),
        "rho_Speed-up": 1 - over_rmax(late.mean("update")),
        "rho_Return": over_rmax(results["reward"].mean("episode")) - 1,
    }
    return 100 * xr.Dataset(rates).drop_vars("task")


def _draw_1d(rates: xr.Dataset) -> dict[str, Any]:
    picture, (ax,) = panels(size=(7.5, 4.0))
    plot.curves(rates.to_dataarray("agent", "percent"), "d_max", ax).invert_xaxis()
    return {"": picture}


def _table_1d(rates: xr.Dataset) -> pd.DataFrame:
    return analysis.summary(rates, list(map(str, rates)))


FIGURE_1D = Figure("Lipschitz paper, Figure 1d: what the prior buys", 100, _compute_1d, _draw_1d, _table_1d)

PRIORS_7 = [0, 10, 15, 17, 19]


def _compute_7(seeds: int, out: Path) -> xr.DataArray:
    """Returns the use of the prior, in percent. A run that stops updating keeps its last share."""
    options: dict[str, Any] = {"episodes": 1000, "horizon": 30, "order": [0, 1], "unscored_tasks": 1, "bin_size": 100}
    named = {f"D_max = {prior}": agents.lrmax(prior) for prior in PRIORS_7}
    use = lrl.run(named, envs.heat_map_pair(), seeds, diagnostics=True, out=out, **options)["prior_use"].compute()
    use = use.isel(task=0, drop=True)
    return 100 * use.fillna(use.isel(update=use.count("update") - 1))


def _draw_7(use: xr.DataArray) -> dict[str, Any]:
    picture, (ax,) = panels()
    plot.curves(use, "update", ax).set(xlabel="Model updates", ylabel="Distances capped by the prior (%)")
    return {"": picture}


def _table_7(use: xr.DataArray) -> pd.DataFrame:
    shown = use.assign_coords(update=use["update"]).sel(update=[0, 12, 24, 36, 48])
    return shown.mean("seed").to_series().unstack(sort=False)


FIGURE_7 = Figure("Lipschitz paper, Figure 7: use of the prior", 100, _compute_7, _draw_7, _table_7)

PRINTED_TABLE = [[2.03, 2.25], [2.5, 2.03]]


def _compute_negative(seeds: int, out: Path) -> xr.Dataset:
    table = agents.transfer.Table(PRINTED_TABLE)
    named = {
        "Greedy on the table": agents.q_learning(0.0, 0.0, transfer=table),
        "RMax from the table": agents.rmax(transfer=table),
        "LRMax": agents.lrmax(),
    }
    options: dict[str, Any] = {"episodes": 20, "horizon": 10, "order": [0, 1], "unscored_tasks": 1}
    return lrl.run(named, envs.negative_transfer(), seeds, out=out, **options)


def _draw_negative(results: xr.Dataset) -> dict[str, Any]:
    picture, (ax,) = panels()
    plot.by_episode(results, ax=ax).set_title("The second task", fontsize="medium")
    return {"": picture}


NEGATIVE_TRANSFER = Figure(
    "Lipschitz paper, Appendix A: negative transfer", 100, _compute_negative, _draw_negative, analysis.summary
)
