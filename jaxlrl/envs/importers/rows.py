"""The rows of a map, out of text as people type it: which spaces are cells, and which are margins."""

import re
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from jaxlrl.envs.grids import MAX_CELLS

_HEADER = re.compile(r"\s*type\s+\w+\s+(height|width)\s+(\d+)\s+(?!\1)(height|width)\s+(\d+)\s+map\b", re.IGNORECASE)
_REMEDY = "write '.' for every cell of floor"


def as_text(source: Any) -> str:
    """Returns a map as text, given text or a list of rows, each a string or a list of characters."""
    if isinstance(source, str):
        return source.lstrip("\ufeff")
    if isinstance(source, np.ndarray) and source.dtype.kind == "S":
        source = source.astype(str)
    if not isinstance(source, list | tuple | np.ndarray):
        raise TypeError(f"a map must be text, a list of rows or a Path, got {type(source).__name__}")
    rows = []
    for number, row in enumerate(source, 1):
        if not isinstance(row, Iterable) or not all(isinstance(cell, str) and len(cell) == 1 for cell in row):
            raise TypeError(f"row {number} of the map must be a string or a list of characters, got {row!r:.60}")
        rows.append("".join(row).rstrip("\r\n"))
    return as_text("\n".join(rows))


def without_header(text: str) -> tuple[str, tuple[int, int] | None]:
    """Returns the text below a MovingAI header, and the width and height that the header states, if there is one."""
    if header := _HEADER.match(text):
        sizes = {header[1].lower(): int(header[2]), header[3].lower(): int(header[4])}
        return text[header.end() :], (sizes["width"], sizes["height"])
    if re.match(r"\s*type\s+octile", text):
        raise ValueError("a MovingAI map must begin with the lines 'type octile', 'height H', 'width W' and 'map'")
    return text, None


def split(text: str, walls: Container[str], *, space_in_legend: bool) -> list[str]:
    """Returns rows of equal width, without margins. Text that has two readings is refused."""
    lines = text.splitlines()
    filled = [i for i, line in enumerate(lines) if line.strip()]
    if not filled:
        raise ValueError("the map is empty")
    first, last = filled[0], filled[-1]
    typed = lines[first : last + 1]
    rows = [line.strip() for line in typed]
    if space_in_legend or len(set(map(len, rows))) > 1 or any(" " in row for row in rows):
        rows = _aligned(typed)
        _check_margins(rows, typed, lines[:first][-1:], lines[last + 1 :][:1], walls)
        if not space_in_legend:
            _check_spacing(rows)
    elif len(set(map(len, typed))) == 1 and len({len(line.lstrip(" ")) for line in typed}) > 1:
        sizes = f"{len(typed[0])} cells wide if its spaces are floor, and {len(rows[0])} if they are indentation"
        raise ValueError(f"the map is {sizes}; {_REMEDY}, or indent all rows alike")
    if (size := len(rows) * len(rows[0])) > MAX_CELLS:
        raise ValueError(f"a map may have {MAX_CELLS:,} cells, but this one has {size:,}")
    return rows


def _aligned(typed: list[str]) -> list[str]:
    """Cuts off the indentation that all rows share, and the spaces beyond the last symbol of any row."""
    left = min(len(line) - len(line.lstrip()) for line in typed if line.strip())
    right = max(len(line.rstrip()) for line in typed)
    rows = [line[left:right] for line in typed]
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            where = f"row {number}, column {min(len(row), len(rows[0])) + 1}"
            remedy = f"; indent all rows alike, and {_REMEDY} at their ends" if " " in "".join(rows) else ""
            fault = f"that row has {len(row)} cells, but row 1 has {len(rows[0])}"
            raise ValueError(f"the map is ragged at {where}: {fault}{remedy}")
    return rows


def _check_margins(
    rows: list[str], typed: list[str], above: list[str], below: list[str], walls: Container[str]
) -> None:
    """Refuses a whole row or column of spaces beside the map, unless walls shut it out, so that it cannot matter."""
    shortest, right = min(map(len, typed)), max(len(line.rstrip()) for line in typed)
    sides = {
        "left of": (all(line.startswith(" ") for line in typed), [row[0] for row in rows]),
        "right of": (all(line[right : right + 1] == " " for line in typed), [row[-1] for row in rows]),
        "above": (above == [" " * shortest], rows[0]),
        "below": (below == [" " * shortest], rows[-1]),
    }
    for side, (blank, edge) in sides.items():
        if blank and any(symbol not in walls for symbol in edge):
            fault = f"spaces are floor in this map, so those {side} it could be floor or a margin"
            raise ValueError(f"{fault}; remove the margin, or {_REMEDY}")


def _check_spacing(rows: list[str]) -> None:
    """Refuses rows such as `S . #`, whose spaces may only set the cells apart."""
    gap = " +" if any("." in row for row in rows) else " "
    if all(re.fullmatch(rf"\S({gap}\S)+", row) for row in rows):
        fault = "the ' ' at row 1, column 2 and those like it could be floor, or only set the cells apart"
        raise ValueError(f"{fault}; remove them, or {_REMEDY}")
