"""The two studies in docs/backup-bound.md: regret on the tight grid, and a search for negative transfer."""

import argparse
import functools
import inspect

import pandas as pd

import jaxlrl as lrl
from jaxlrl import agents, analysis, distances, envs
from jaxlrl.papers.comparison import FAMILIES


def regret_on_tight_grids(seeds, pools=5):
    named = {
        "RMax": agents.rmax(),
        "LRMax(0.2)": agents.lrmax(0.2),
        "Backup(0.2)": agents.backup_rmax(0.2),
        "LRMaxQInit(0.1)": agents.lrmaxqinit(0.1),
        "Backup(0.1)": agents.backup_rmax(0.1),
    }
    sizes = {"num_tasks": 14, "unscored_tasks": 1, "episodes": 2000, "horizon": 10, "bin_size": 200}
    results = lrl.sweep(named, envs.tight, {"tasks_seed": range(pools)}, seeds=seeds, **sizes)
    table = analysis.summary(results, ["regret"])["regret"].unstack("agent", sort=False)
    table.loc["all"] = table.mean()
    table["ratio at 0.2"] = table["Backup(0.2)"] / table["LRMax(0.2)"]
    table["ratio at 0.1"] = table["Backup(0.1)"] / table["LRMaxQInit(0.1)"]
    return table


def negative_transfer(seeds, num_tasks=100):
    """Returns Backup's final regret less R-Max's, under the pool's true D+, in the first and the last tasks."""
    rows = {}
    for name, (make, episodes, horizon, v_max) in FAMILIES.items():
        variants = {"as given": make}
        if (slip := inspect.signature(make).parameters.get("slip")) is not None:
            ranges = [0.5] if isinstance(slip.default, float) else [(0.0, 0.5), (0.4, 0.5)]
            variants |= {f"slip {value}": functools.partial(make, slip=value) for value in ranges}
        for label, variant in variants.items():
            tasks, steps = variant(), horizon * (1 if label == "as given" else 2)
            prior = float(distances.d_plus(tasks))
            both = {"RMax": agents.rmax(v_max=v_max), "Backup": agents.backup_rmax(prior, v_max=v_max)}
            results = lrl.run(both, tasks, seeds, num_tasks, episodes=episodes, horizon=steps, bin_size=episodes // 10)
            rows[name, label] = {"D+": prior, "RMax": float(analysis.per_seed(results, "final_regret")[0].mean())}
            for first, last in ((2, 15), (num_tasks - 19, num_tasks)):
                found = analysis.difference(results.sel(task=slice(first, last)), "RMax", "final_regret").isel(agent=1)
                half = float(found["high"] - found["mean"])
                rows[name, label] |= {f"tasks {first}-{last}": float(found["mean"]), f"+- {last}": half}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="for each cell of both studies")
    seeds = parser.parse_args().seeds
    print(regret_on_tight_grids(seeds).round(3).to_string(), end="\n\n")
    print(negative_transfer(seeds).round(4).to_string())
