"""All figures by name, and the function that makes one."""

import os
from pathlib import Path

import pandas as pd

from jaxlrl import arguments
from jaxlrl.papers import comparison, lipschitz, maxqinit

FIGURES = {
    "lipschitz-1": lipschitz.FIGURE_1,
    "lipschitz-1d": lipschitz.FIGURE_1D,
    "lipschitz-7": lipschitz.FIGURE_7,
    "negative-transfer": lipschitz.NEGATIVE_TRANSFER,
    "maxqinit-2": maxqinit.FIGURE_2,
    "maxqinit-3": maxqinit.FIGURE_3,
    "maxqinit-4": maxqinit.FIGURE_4,
    "transfer-comparison": comparison.FIGURE,
}


def reproduce(name: str, out: str | os.PathLike[str], seeds: int | None = None) -> pd.DataFrame:
    """Writes a figure's pictures as `out/NAME*.png`, its table as `out/NAME.csv` and its data under `out/NAME/`.

    It returns the table. Seeds that are already in `out` are not computed again.
    """
    figure, folder = FIGURES[arguments.choice("figure", name, FIGURES)], Path(out).expanduser()
    data = figure.compute(figure.seeds if seeds is None else arguments.integer("seeds", seeds), folder / name)
    for suffix, picture in figure.draw(data).items():
        picture.savefig(folder / f"{name}{suffix}.png", dpi=130)
    table = figure.table(data)
    table.to_csv(folder / f"{name}.csv")
    return table
