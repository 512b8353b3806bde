"""Pictures of tasks: a grid with a table on it, and the distances within a pool."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from jaxlrl import analysis, arguments
from jaxlrl.distances import pairwise
from jaxlrl.mdp import MDP, Grid
from jaxlrl.planning import policy_table
from jaxlrl.plot import style
from jaxlrl.sequences import TaskSequence, as_sequence
from jaxlrl.tasks import Tasks

_ENDS = {(False, False): "neither", (True, False): "min", (False, True): "max", (True, True): "both"}


def grid(
    tasks: MDP | TaskSequence,
    values: Any = None,
    policy: Any = None,
    *,
    label: str = "",
    cmap: str = "viridis",
    ax: Axes | None = None,
) -> Axes:
    """Draws a grid world. Walls are dark grey, as are cells that nothing leads to. S is a start; T is terminal.

    Args:
        tasks: an MDP, or tasks on one grid.
        values: a number for each state, or [S, A] (such as Q, a bound or visits), of which integers are summed over
            actions and others give their maximum over the allowed ones. Infinite values get colours of their own.
            By default, the highest reward for arriving in each cell.
        policy: [S, A] probabilities or [S] actions, drawn as arrows. A forbidden action gets none.
        label: of the colour bar.
    """
    pool = as_sequence(tasks).example
    if pool.grid is None:
        raise ValueError("these tasks lie on no grid; build them with envs.grid or envs.from_map")
    layout, (entered, paid) = pool.grid, _arrivals(pool)
    if values is None:
        values, label = paid, label or "Reward"
    ax = style.axes(ax, (5.0, 4.0))
    extent = (0.5, layout.width + 0.5, 0.5, layout.height + 0.5)
    ax.imshow(np.zeros((1, 1)), extent=extent, cmap=ListedColormap(["0.35"]))
    cells = _on_cells(layout, np.where(entered, _per_state(values, pool), np.nan))
    _heat_map(ax, cells, label, cmap, 0.9, origin="lower", extent=extent)
    ending = "terminal" if (pool.terminal == pool.terminal[0]).all() else "terminal in some tasks"
    ax.set_xlabel("S: start" + (f"    T: {ending}" if pool.terminal.any() else ""), fontsize="small")
    outline = [withStroke(linewidth=2, foreground="black")]
    for letter, marked in (("S", pool.start.any(axis=0)), ("T", pool.terminal.any(axis=0))):
        for state in np.flatnonzero(marked)[:200]:
            x, y = layout.cells[state]
            ax.text(x, y, letter, ha="center", va="center", color="white", path_effects=outline)
    if policy is not None:
        acting = (pool.available & ~pool.terminal[..., None]).any(axis=0) & entered[:, None]
        _arrows(ax, layout, policy_table(policy, pool) * acting)
    return _whole_ticks(ax)


def violations(results: xr.Dataset, tasks: Any, agent: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draws where an agent's bound fell below Q*: the share of seeds and tasks in which it did, for each cell."""
    if "violation" not in results:
        raise ValueError("these results hold no audit; run with audit=True")
    depth = results["violation"] if agent is None else analysis.of_agent(results["violation"], agent)
    share = (depth > 0).mean([dim for dim in ("seed", "task") if dim in depth.dims]).squeeze()
    if others := [dim for dim in share.dims if dim != "state"]:
        how = "agent=" if others[0] == "agent" else f".sel({others[0]}=...)"
        raise ValueError(f"the picture shows one {others[0]}; select it with {how}")
    ax = grid(tasks, share.values, label="Share of tasks with a violation", cmap="Oranges", ax=ax)
    ax.images[-1].set_clim(vmin=0)
    ax.set_title(style.plain(agent or ""))
    return ax


def distances(tasks: Tasks, *, ax: Axes | None = None) -> Axes:
    """Draws `distances.pairwise`: the largest Delta between every two tasks of a pool."""
    ax = style.axes(ax, (5.0, 4.0))
    _heat_map(ax, np.asarray(pairwise(tasks), float), "Largest local distance", "viridis", 1.0)
    ax.set(xlabel="Task", ylabel="Task")
    return _whole_ticks(ax)


def _heat_map(ax: Axes, values: np.ndarray, label: str, cmap: str, shrink: float, **placing: Any) -> None:
    """Draws a table and its colour bar. Matplotlib would leave infinite values blank, so they go beyond its ends."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.any() else (0.0, 1.0)
    beyond = max(abs(low), abs(high))
    shown = np.nan_to_num(values, nan=np.nan, neginf=low - beyond, posinf=high + beyond)
    below, above = -np.inf in values, np.inf in values
    colours = colormaps.get_cmap(cmap).with_extremes(under="black" if below else None, over="red" if above else None)
    image = ax.imshow(shown, cmap=colours, vmin=low, vmax=high, interpolation="nearest", **placing)
    notes = [note for note, there in (("black: -inf", below), ("red: inf", above)) if there]
    label = style.plain(label) + (f" ({', '.join(notes)})" if notes else "")
    ax.figure.colorbar(image, ax=ax, label=label, shrink=shrink, extend=_ENDS[below, above])


def _arrows(ax: Axes, layout: Grid, chances: np.ndarray) -> None:
    state, action = np.nonzero(chances > 0.05)
    arrows = 0.45 * np.sqrt(chances[state, action, None]) * np.array(layout.moves)[action]
    scale: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy"}
    look: dict[str, Any] = {"color": "white", "edgecolor": "black", "lw": 0.4, "width": 0.09, "headwidth": 3}
    ax.quiver(*np.array(layout.cells)[state].T, *arrows.T, **scale, **look)


def _arrivals(pool: Tasks) -> tuple[np.ndarray, np.ndarray]:
    """Returns which states are a start or can be entered from another, and the most that arriving there pays."""
    entered, paid = pool.start.any(axis=0), np.full(pool.num_states, -np.inf)
    for mdp in pool:
        state, _, arrival, _, reward = mdp.outcomes()
        entered[arrival[arrival != state]] = True
        moving, ending = ~mdp.terminal[state], mdp.terminal[arrival]
        # A cell pays either for arriving or for acting in it. In the second case, its moves pay alike, but for endings.
        inner = moving & ~ending
        for_acting = len(np.unique([state[inner], reward[inner]], axis=1).T) == len(np.unique(state[inner]))
        np.maximum.at(paid, np.where(for_acting & ~ending, state, arrival)[moving], reward[moving])
    return entered, np.where(np.isfinite(paid), paid, 0)


def _per_state(values: Any, pool: Tasks) -> np.ndarray:
    counts, table = np.asarray(values).dtype.kind in "iub", arguments.array("values", values, finite=False)
    if table.shape not in ((pool.num_states,), (pool.num_states, pool.num_actions)):
        raise ValueError(f"values must be [S] or [S, A] for S, A = {pool.probability.shape[-2:]}, got {table.shape}")
    if table.ndim == 1:
        return table
    return table.sum(axis=1) if counts else table.max(axis=1, where=pool.available.any(axis=0), initial=-np.inf)


def _on_cells(layout: Grid, values: np.ndarray) -> np.ndarray:
    cells, (x, y) = np.full((layout.height, layout.width), np.nan), np.array(layout.cells).T - 1
    cells[y, x] = values
    return cells


def _whole_ticks(ax: Axes) -> Axes:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
