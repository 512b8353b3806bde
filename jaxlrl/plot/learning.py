"""Learning curves and sweeps. `measure` is as in `analysis.per_seed`; select part of the results with `.sel`."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxlrl import analysis, arguments
from jaxlrl.plot import style

MAX_LINES = 40
_MARKED = 30  # Curves with up to this many points get markers.


def curves(values: xr.DataArray, x: str, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Draws the mean over seeds against the dimension `x`, with a line for each agent and for each other setting."""
    found = analysis.interval(values)
    if "agent" not in found.dims:
        found = found.expand_dims("agent")
    others = [str(dim) for dim in found["mean"].dims if dim not in (x, "agent")]
    found = found.transpose("agent", *others, x)
    lines = analysis.distinct(found["mean"], ["agent", *others])
    if len(lines) > MAX_LINES:
        raise ValueError(
            f"that would be {len(lines)} lines, over {', '.join(['agent', *others])}; select some with .sel"
        )
    ax, names = style.axes(ax), [str(name) for name in found["agent"].values]
    xs: Any = found[x].values
    xs = [style.plain(label) for label in xs] if xs.dtype.kind in "OUb" or not np.isfinite(xs).all() else xs
    for index, labels in lines.items():
        settings = (f"{dim}={label}" for dim, label in labels.items() if dim != "agent")
        color = style.color(names[index[0]], names)
        # A curve that lies on others is broken, so that they show through.
        hidden = sum(_overlaps(line.get_ydata(), found["mean"].values[index]) for line in ax.get_lines())
        taken = [line.get_linestyle() for line in ax.get_lines() if line.get_color() == color]
        dashes = min(np.roll(style.DASHES, -hidden).tolist(), key=taken.count)
        look = {"color": color, "linestyle": dashes, "gid": "curve", "markersize": 3.5}
        marker = "osD^vP*X<>"[len(taken) // 4 % 10] if len(xs) <= _MARKED else None
        label = ", ".join([names[index[0]], *settings])
        ax.plot(xs, found["mean"].values[index], label=label, marker=marker, **look)  # type: ignore[arg-type]
        ax.fill_between(xs, found["low"].values[index], found["high"].values[index], color=color, alpha=0.2, lw=0)
    if found[x].dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.set(xlabel=style.words(x) if x in ("task", "episode", "step") else style.plain(x))
    ax.set(ylabel=style.words(values.name or ""))
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    if legend:
        style.legend(ax)
    return ax


def by_task(
    results: xr.Dataset,
    measure: str = "discounted_return",
    *,
    relative_to: str | None = None,
    ax: Axes | None = None,
    legend: bool = True,
) -> Axes:
    """Draws each task's mean over its episodes; with `relative_to`, over that agent's mean in the same task."""
    values = analysis.per_seed(results, measure, "task")
    if relative_to is None:
        return curves(values, "task", ax, legend=legend)
    ax = curves(analysis.relative(values, analysis.of_agent(values, relative_to)), "task", ax, legend=legend)
    ax.set_ylabel(f"{style.words(measure)} / {style.plain(relative_to)}'s")
    return ax


def by_episode(
    results: xr.Dataset,
    measure: str = "discounted_return",
    *,
    relative_to: str | None = None,
    smooth: int = 1,
    ax: Axes | None = None,
    legend: bool = True,
) -> Axes:
    """Draws each episode's mean over the tasks; with `relative_to`, over that agent's final level.

    Args:
        smooth: the width in episodes of a centred moving average.
    """
    values = analysis.per_seed(results, measure, "episode")
    bins = arguments.integer("smooth", smooth) // results.attrs.get("bin_size", 1)
    if bins > 1:
        values = values.rolling(episode=min(bins, values.sizes["episode"]), center=True, min_periods=1).mean()
    if relative_to is None:
        return curves(values, "episode", ax, legend=legend)
    final = analysis.of_agent(analysis.per_seed(results, "final_" + measure.removeprefix("final_")), relative_to)
    ax = curves(analysis.relative(values, final), "episode", ax, legend=legend)
    ax.set_ylabel(f"{style.words(measure)} / {style.plain(relative_to)}'s final")
    return ax


def regret(results: xr.Dataset, *, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Draws the regret summed over all episodes so far, at the end of each task."""
    episodes = results.sizes["episode"] * results.attrs.get("bin_size", 1)
    total = (episodes * analysis.per_seed(results, "regret", "task")).cumsum("task").assign_coords(task=results["task"])
    return curves(total.rename("cumulative_regret"), "task", ax, legend=legend)


def sweep_lines(
    results: xr.Dataset, x: str, measure: str = "discounted_return", *, ax: Axes | None = None, legend: bool = True
) -> Axes:
    """Draws the mean over tasks and episodes against the swept setting `x`."""
    values = analysis.per_seed(results, measure)
    arguments.choice("swept setting", x, _settings(values))
    return curves(values if values[x].dtype.kind in "OU" else values.sortby(x), x, ax, legend=legend)


def sweep_heat_map(
    results: xr.Dataset,
    x: str,
    y: str,
    measure: str = "discounted_return",
    *,
    agent: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws one agent's mean over seeds, tasks and episodes for two swept settings."""
    values = analysis.per_seed(results, measure)
    dims = [arguments.choice("swept setting", dim, _settings(values)) for dim in (y, x)]
    mean = analysis.interval(values if agent is None else analysis.of_agent(values, agent))["mean"]
    others = [str(dim) for dim in mean.dims if dim not in dims]
    if several := [dim for dim in others if mean.sizes[dim] > 1]:
        raise ValueError(f"a heat map shows {x} and {y} alone; select one {several[0]}, as in .sel({several[0]}=...)")
    mean = mean.squeeze(others).transpose(*dims)
    ax = style.axes(ax, (5.2, 4.0))
    image = ax.imshow(mean.values, origin="lower", aspect="auto", cmap="viridis")
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        shown = range(0, mean.sizes[dim], -(-mean.sizes[dim] // 12))
        axis.set_ticks(shown, [_short(mean[dim].values[i]) for i in shown])
    if mean.size <= 100:
        for (row, column), value in np.ndenumerate(mean.values):
            ink = "black" if np.asarray(image.norm(value)) > 0.6 else "white"
            ax.text(column, row, f"{value:.3g}", ha="center", va="center", color=ink, fontsize="small")
    name = agent or (mean["agent"].item() if "agent" in mean.coords else "")
    ax.set(xlabel=style.plain(x), ylabel=style.plain(y), title=style.plain(name))
    ax.figure.colorbar(image, ax=ax, label=style.words(measure))
    return ax


def _overlaps(one: Any, other: np.ndarray) -> bool:
    return np.shape(one) == other.shape and (one == other).mean() > 0.5


def _settings(values: xr.DataArray) -> list[str]:
    return [str(dim) for dim in values.dims if dim not in ("agent", "seed")]


def _short(label: Any) -> str:
    return f"{label:.4g}" if isinstance(label, float) else style.plain(label)
