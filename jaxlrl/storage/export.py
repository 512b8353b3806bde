"""Results as tidy CSV."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from jaxlrl import arguments
from jaxlrl.storage import atomic

_ROWS = 2**19  # Written at a time.
# Where a cell may begin, for a spreadsheet that splits at semicolons or tabs too, and a formula follows.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")


def to_csv(results: xr.Dataset, path: str | os.PathLike[str], variables: str | Sequence[str] | None = None) -> None:
    """Writes a row for each seed, agent, setting, task and episode, and a column for each variable, as UTF-8.

    Text that a spreadsheet would run as a formula, such as the name "=A" or the end of "a;=1", gets an apostrophe.

    Args:
        variables: by default, all that have at most those dimensions.
    """
    if variables is None:
        variables = [str(name) for name in results if not {"step", "state", "update"} & set(results[name].dims)]
    variables = [variables] if isinstance(variables, str) else variables
    chosen = results[[arguments.choice("variable", name, map(str, results)) for name in variables]]
    chosen = chosen if "seed" in chosen.dims else chosen.expand_dims("seed")
    texts = {name: labels for name, labels in chosen.coords.items() if labels.dtype.kind in "OUT"}
    chosen = chosen.assign_coords({name: x.astype(object).copy(data=_as_text(x)) for name, x in texts.items()})
    widest = max((chosen[name] for name in chosen), key=lambda values: values.ndim)
    dims = list(dict.fromkeys(["seed", *widest.dims, *chosen.dims]))
    step = max(_ROWS * chosen.sizes["seed"] // widest.size, 1)
    with atomic.writing(Path(path).expanduser()) as file:
        for first in range(0, chosen.sizes["seed"], step):
            chosen.isel(seed=slice(first, first + step)).to_dataframe(dims).to_csv(file, header=first == 0)


def _as_text(labels: xr.DataArray) -> np.ndarray:
    safe = [_FORMULA.sub(r"\1'", str(label)) for label in labels.values.flat]
    return np.array(safe, object).reshape(labels.shape)
