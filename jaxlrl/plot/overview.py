"""The pictures that suit a set of results, for a first look."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxlrl import analysis
from jaxlrl.plot import learning, style

_FEW_LINES = 12


def overview(
    results: xr.Dataset, measure: str = "discounted_return", relative_to: str | None = None
) -> dict[str, Figure]:
    """Returns figures by a name that is safe for a file.

    They are the learning curves, the regret, and one for each swept setting. Where a picture would be crowded, some
    settings are held at their first value, as its title says.
    """
    sizes = analysis.per_seed(results.isel(seed=[0], task=[0]), measure).sizes
    swept, pictures = [str(dim) for dim in sizes if dim not in ("agent", "seed")], {}

    def panel(name: str, kept: list[str]) -> tuple[xr.Dataset, Axes]:
        shown, lines, held = results, results.sizes.get("agent", 1), []
        for dim in swept:
            if dim not in kept and (lines := lines * sizes[dim]) > _FEW_LINES:
                shown, lines = shown.isel({dim: 0}), lines // sizes[dim]
                held.append(f"{dim}={shown[dim].item()}")
        pictures[name] = Figure((8.0, 4.2), layout="constrained")
        return shown, pictures[name].add_subplot(title=style.plain(", ".join(held)))

    shown, ax = panel("by_task", [])
    learning.by_task(shown, measure, relative_to=relative_to, ax=ax)
    shown, ax = panel("by_episode", [])
    learning.by_episode(
        shown, measure, relative_to=relative_to, smooth=max(int(results["episode"][-1]) // 50, 1), ax=ax
    )
    shown, ax = panel("regret", [])
    learning.regret(shown, ax=ax)
    for dim in swept:
        shown, ax = panel(f"sweep_{dim}", [dim])
        learning.sweep_lines(shown, dim, measure, ax=ax)
    return pictures
