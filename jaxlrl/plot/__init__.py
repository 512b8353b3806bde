"""Pictures. All but `overview` draw on `ax`, or on a new figure, and return the Axes. Bands are 95% intervals."""

from jaxlrl.plot.grids import distances, grid, violations
from jaxlrl.plot.learning import by_episode, by_task, curves, regret, sweep_heat_map, sweep_lines
from jaxlrl.plot.overview import overview
from jaxlrl.plot.style import color

__all__ = [
    "by_episode",
    "by_task",
    "color",
    "curves",
    "distances",
    "grid",
    "overview",
    "regret",
    "sweep_heat_map",
    "sweep_lines",
    "violations",
]
