"""Means with intervals over seeds. Seeds are independent; the tasks and episodes of one seed are not."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from jaxlrl import arguments
from jaxlrl.engine.schema import UNUSED

FINAL_SHARE = 0.1
"""A measure named `final_...` covers this share of each task's episodes, at its end, to the nearest whole bin."""
_FINAL_BINS = 5


class Table(pd.DataFrame):
    """A DataFrame that prints whole, with each mean beside half the width of its interval."""

    def __repr__(self) -> str:
        return self._as_text().to_string(max_rows=200)

    def _repr_html_(self) -> str:
        return self._as_text().to_html(max_rows=200)

    def _as_text(self) -> pd.DataFrame:
        shown = self.map(lambda value: self._digits(value) if isinstance(value, float) else str(value))
        for column in self.columns:
            if (halves := f"{column}_ci") in self.columns:
                shown[column] = list(map(self._digits, self[column].astype(float), self[halves].astype(float)))
                del shown[halves]
        return shown

    @staticmethod
    def _digits(mean: float, half: float = np.nan) -> str:
        """Three decimals, or more if `half` needs them. Far from 1, both numbers share a power of ten."""
        size = max((abs(number) for number in (mean, half) if np.isfinite(number)), default=0)
        power = 0 if size == 0 or 0.01 <= size < 1e7 else int(f"{size:.3e}".partition("e")[2])
        unit, suffix = 10.0**power, f"e{power:+03d}" if power else ""
        # A half-width below 1e-13 of the mean is the rounding of equal numbers.
        hidden = 1e-13 * size < half < 0.0005 * unit
        if hidden and half < 1e-5 * unit:
            return f"{mean / unit:.6f}{suffix} +- {half:.1e}"
        decimals = 1 - int(np.floor(np.log10(half / unit))) if hidden else 3
        numbers = [mean] if np.isnan(half) else [mean, half]
        return " +- ".join(f"{number / unit:.{decimals}f}{suffix}" for number in numbers)


def per_seed(results: xr.Dataset, measure: str = "discounted_return", by: str | Sequence[str] = ()) -> xr.DataArray:
    """Returns the mean of a measure over tasks and episodes, but for those of the two that `by` names.

    The measure is a variable of `results`, or one such as `final_regret`, over the last tenth of the episodes.
    """
    episodic = [str(name) for name in results if results[name].dims[-1:] == ("episode",)]
    arguments.choice("measure", measure, [*map(str, results), *(f"final_{name}" for name in episodic)])
    values = results[measure.removeprefix("final_")]
    if measure.startswith("final_"):
        if _too_coarse(results):
            raise ValueError(f"{measure} needs at least {_FINAL_BINS} bins of episodes; run with a smaller bin_size")
        values = values.isel(episode=slice(-max(round(FINAL_SHARE * values.sizes["episode"]), 1), None))
    kept = [arguments.choice("by", dim, ("task", "episode")) for dim in ([by] if isinstance(by, str) else by)]
    averaged = [dim for dim in ("task", "episode") if dim in values.dims and dim not in kept]
    return values.mean(averaged, skipna=False, dtype=np.float64).compute().rename(measure)


def interval(values: xr.DataArray, confidence: float = 0.95) -> xr.Dataset:
    """Returns the `mean` over seeds, with Student's interval from `low` to `high`. With one seed, those two are NaN."""
    level = (1 + arguments.number("confidence", confidence, 0, 1, "()")) / 2
    values = values.astype(np.float64)
    if "seed" not in values.dims:
        values = values.expand_dims("seed")
    count, mean = values.sizes["seed"], values.mean("seed", skipna=False)
    half = mean * np.nan
    if count > 1:
        half = special.stdtrit(count - 1, level) * values.std("seed", skipna=False, ddof=1) / count**0.5
    return xr.Dataset({"mean": mean, "low": mean - half, "high": mean + half})


def relative(values: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """Returns a value for each seed whose `interval` is that of mean(values) / mean(reference), by the delta method.

    Where the reference's mean is 0, the result is NaN.
    """
    seeds = [dim for dim in values.dims if dim == "seed"]
    base = reference.mean(seeds, skipna=False)
    base = base.where(base != 0)
    ratio = values.mean(seeds, skipna=False) / base
    return (ratio + (values - ratio * reference) / base).transpose(*values.dims, ...).rename(values.name)


def difference(
    results: xr.Dataset,
    baseline: str,
    measure: str = "discounted_return",
    by: str | Sequence[str] = (),
    confidence: float = 0.95,
) -> xr.Dataset:
    """Returns the `interval` of each agent's measure less the baseline's. It is paired: a seed's tasks are shared."""
    values = per_seed(results, measure, by)
    return interval(values - of_agent(values, baseline), confidence)


def ratio(
    results: xr.Dataset,
    baseline: str,
    measure: str = "discounted_return",
    by: str | Sequence[str] = (),
    confidence: float = 0.95,
) -> xr.Dataset:
    """Returns the `interval` of each agent's mean over the baseline's mean, paired as in `difference`."""
    values = per_seed(results, measure, by)
    return interval(relative(values, of_agent(values, baseline)), confidence)


def summary(
    results: xr.Dataset,
    measures: str | Sequence[str] | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Returns a row for each agent and setting: each measure's mean and, as `..._ci`, half its interval's width.

    The measures are by default `discounted_return`, `regret` and, unless the bins are too coarse, `final_regret`.
    """
    if measures is None:
        measures = ["discounted_return", "regret", *([] if _too_coarse(results) else ["final_regret"])]
    values = {
        measure: per_seed(results, measure) for measure in ([measures] if isinstance(measures, str) else measures)
    }
    columns: dict[str, xr.DataArray] = {}
    for measure, own in values.items():
        found = interval(own, confidence)
        columns |= {measure: found["mean"], f"{measure}_ci": found["high"] - found["mean"]}
    table = xr.Dataset(columns)
    frame = (table if table.dims else table.expand_dims(row=[0])).reset_coords(drop=True).to_dataframe()
    if len(dims := list(map(str, table.dims))) > 1 or any(UNUSED in table[dim].attrs for dim in dims):
        rows = distinct(xr.Dataset(values).to_dataarray(), dims)
        frame = frame.iloc[[np.ravel_multi_index(cell, [table.sizes[dim] for dim in dims]) for cell in rows]]
        frame = frame.set_index([pd.Index([own.get(dim, "") for own in rows.values()], name=dim) for dim in dims])
    return Table(frame)


def audit(results: xr.Dataset, confidence: float = 0.95) -> pd.DataFrame:
    """Sums up a run with `audit=True` as `summary` does. The results hold each measure by seed and task.

    - `tasks_violated`: the share of tasks in which the transferred bound fell below Q* at some pair.
    - `violation_rate`: the share of pairs at which it did.
    - `violation_depth`: how far it fell below in a task, at the worst pair.
    - `looseness`: how far it lay above Q*, as a mean over pairs.
    - `tightened`: the share of pairs at which it lay below Vmax. At 0, nothing was transferred.
    """
    if "violation_rate" not in results:
        raise ValueError("these results hold no audit; run with audit=True")
    measures = ("tasks_violated", "violation_rate", "violation_depth", "looseness", "tightened")
    return summary(results.assign(tasks_violated=results["violation_rate"] > 0), measures, confidence)


def of_agent(values: xr.DataArray, name: str) -> xr.DataArray:
    """Returns one agent's values."""
    names = values["agent"].values.tolist() if "agent" in values.dims else []
    return values.sel(agent=arguments.choice("agent", name, names), drop=True)


def distinct(values: xr.DataArray, dims: Sequence[str]) -> dict[tuple[int, ...], dict[str, Any]]:
    """Returns the cells over `dims` that are worth a row or a line, each with the labels that matter for it.

    A setting that an agent lacks has no label, and its repeats are left out, as are cells outside the agent's grid.
    """
    table, labels = values.transpose(*dims, ...).values, {dim: values[dim].values.tolist() for dim in dims}
    unused = {dim: json.loads(values[dim].attrs.get(UNUSED, "[]")) for dim in dims}
    selected, found = {str(name): x.item() for name, x in values.coords.items() if not x.ndim}, {}
    for cell in np.ndindex(table.shape[: len(dims)]):
        own = {dim: labels[dim][i] for dim, i in zip(dims, cell, strict=True)}
        known, repeat = selected | own, False
        for axis, dim in enumerate(dims):
            lacks = any(all(x in known and str(known[x]) == str(y) for x, y in agent.items()) for agent in unused[dim])
            # A difference from another agent may still vary with that agent's setting.
            along = table[(*cell[:axis], slice(None), *cell[axis + 1 :])]
            if lacks and np.array_equal(along, np.broadcast_to(along[0], along.shape), equal_nan=True):
                repeat |= cell[axis] > 0
                del own[dim]
        if not repeat and not (len(dims) > 1 and np.isnan(table[cell]).all()):
            found[cell] = own
    return found


def _too_coarse(results: xr.Dataset) -> bool:
    return results.attrs.get("bin_size", 1) > 1 and results.sizes.get("episode", 1) < _FINAL_BINS
