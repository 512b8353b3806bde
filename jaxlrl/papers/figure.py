"""What a figure consists of."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import figure


class Figure(NamedTuple):
    """How to make one figure."""

    title: str
    seeds: int
    compute: Callable[[int, Path], Any]
    """Returns the data for a number of seeds, and stores it in the folder."""
    draw: Callable[[Any], dict[str, figure.Figure]]
    """Returns the pictures, by the suffix of their file's name."""
    table: Callable[[Any], pd.DataFrame]


def panels(rows: int = 1, columns: int = 1, size: tuple[float, float] = (7.0, 4.0)) -> tuple[figure.Figure, np.ndarray]:
    """Returns a picture that needs no display, and its Axes as a flat array. `size` is that of one panel."""
    picture = figure.Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return picture, picture.subplots(rows, columns, squeeze=False).ravel()
