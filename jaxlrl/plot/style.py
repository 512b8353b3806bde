"""Colours that stay with an agent, and text that stays text."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's colours less their yellow, then three of Paul Tol's muted ones. Both sets suit colour-blind readers.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#882255", "#999933", "#332288")
DASHES = ("-", "--", ":", "-.")

_colors: dict[str, str] = {}


def color(name: str, beside: Sequence[str] = ()) -> str:
    """Returns an agent's colour. It is chosen on first use, unlike those of the agents `beside` it, and then kept."""
    if name not in _colors:
        used = Counter(_colors[other] for other in beside if other in _colors)
        _colors[name] = min(PALETTE, key=used.__getitem__)
    return _colors[name]


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """Returns `ax`, or the Axes of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def plain(text: Any) -> str:
    """Returns text in which Matplotlib finds no mathematics."""
    return str(text).replace("$", r"\$")


def words(name: Any) -> str:
    """Returns a measure's name as a label."""
    return plain(name).replace("_", " ").capitalize()


def legend(ax: Axes) -> None:
    """Names the lines that `curves` drew, also those whose names begin with an underscore."""
    lines = [line for line in ax.get_lines() if line.get_gid() == "curve"]
    labels = [plain(line.get_label()) for line in lines]
    ax.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
