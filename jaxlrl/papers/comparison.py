"""All transfer agents on all families, under valid priors and under the Lipschitz paper's. It is in neither paper."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, analysis, distances, envs, plot
from jaxlrl.papers.figure import Figure, panels

NUM_TASKS = 25


class Family(NamedTuple):
    """Tasks, and a lifetime long enough for R-Max to converge in each."""

    tasks: Callable[..., lrl.Tasks]
    episodes: int
    horizon: int
    v_max: float | None = None


FAMILIES = {
    "Tight grid": Family(envs.tight, 2000, 10),
    "Heat maps": Family(envs.heat_maps, 2000, 10),
    "Mazes, slip varies": Family(functools.partial(envs.mazes, vary="slip"), 1000, 20),
    "Mazes, walls vary": Family(functools.partial(envs.mazes, vary="walls"), 1000, 20),
    "Corridor": Family(envs.corridor, 100, 20, v_max=1.0),
    "Tight goals": Family(envs.tight_goals, 500, 40, v_max=1.0),
    "Spread goals": Family(envs.spread_goals, 500, 40, v_max=1.0),
    "Random MDPs": Family(envs.random_tasks, 500, 20),
}


def valid_priors(tasks: lrl.Tasks) -> tuple[float, float]:
    """Returns D_max and D+, rounded up to two decimals."""
    d_max, d_plus = (math.ceil(100 * float(exact(tasks))) / 100 for exact in (distances.d_max, distances.d_plus))
    return d_max, d_plus


def contestants(tasks: lrl.Tasks, v_max: float | None) -> dict[str, agents.Agent]:
    """Returns the agents. "valid" is the pool's true prior for that agent; "online" estimates it, and starts late."""
    (d_max, d_plus), named = valid_priors(tasks), {"RMax": agents.rmax(), "MaxQInit": agents.maxqinit()}
    makers: dict[str, Any] = {"LRMax": agents.lrmax, "LRMaxQInit": agents.lrmaxqinit, "Backup": agents.backup_rmax}
    for name, make in makers.items():
        priors = {"valid": d_plus if name == "Backup" else d_max, "0.2": 0.2, "0.1": 0.1}
        named |= {f"{name}({label})": make(prior) for label, prior in priors.items()}
    named |= {"LRMax(online)": agents.lrmax(online=True), "Backup(online)": agents.backup_rmax()}
    return {name: agent.replace(v_max=v_max) for name, agent in named.items()}


def _compute(seeds: int, out: Path) -> dict[str, xr.Dataset]:
    found = {}
    for name, (make, episodes, horizon, v_max) in FAMILIES.items():
        tasks = make()
        options: dict[str, Any] = {"episodes": episodes, "horizon": horizon, "bin_size": episodes // 10, "audit": True}
        results = lrl.run(
            contestants(tasks, v_max), tasks, seeds, NUM_TASKS, unscored_tasks=1, out=out / name, **options
        )
        found[name] = results.assign_attrs(zip(("d_max", "d_plus"), valid_priors(tasks), strict=True))
    return found


def _table(found: dict[str, xr.Dataset]) -> pd.DataFrame:
    tables = {}
    for name, results in found.items():
        audit = analysis.audit(results)[["violation_rate", "violation_depth"]]
        tables[name] = analysis.summary(results, ["regret", "final_regret"]).join(audit)
    return pd.concat(tables, names=["family"])


def _draw(found: dict[str, xr.Dataset]) -> dict[str, Any]:
    picture, axes = panels(2, len(found) // 2, (3.9, 3.9))
    table = _table(found)
    for ax, (name, results) in zip(axes, found.items(), strict=True):
        rows = table.loc[name]
        places, colors = np.arange(len(rows)), [plot.color(agent.partition("(")[0], _KINDS) for agent in rows.index]
        ax.barh(places, rows["regret"], xerr=rows["regret_ci"].fillna(0), color=colors)
        ax.plot(rows["final_regret"], places, "o", color="white", markeredgecolor="black", markersize=4)
        for place, share in enumerate(rows["violation_rate"]):
            ax.text(1.0, place, f"{share:.1%}", transform=ax.get_yaxis_transform(), va="center", fontsize="x-small")
        ax.set_yticks(places, rows.index, fontsize="small")
        ax.invert_yaxis()
        ax.set_title(f"{name}\nD_max {results.d_max:g}, D+ {results.d_plus:g}", fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    picture.supxlabel(
        "Bars: regret per episode. Dots: final regret. Right: share of pairs at which the bound fell below Q*"
    )
    return {"": picture}


_KINDS = ("RMax", "LRMax", "MaxQInit", "LRMaxQInit", "Backup")
FIGURE = Figure("All transfer agents on eight families of tasks", 20, _compute, _draw, _table)
