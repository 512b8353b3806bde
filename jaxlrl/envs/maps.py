"""Grid worlds typed as text."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

from jaxlrl import arguments
from jaxlrl.envs.grids import MAX_CELLS, Cell, grid
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks

MAX_TEXT_BYTES = 16 * MAX_CELLS


class Symbol(NamedTuple):
    """What a character of a map stands for. A reward of None is the map's `default_reward`."""

    reward: float | None = None
    terminal: bool = False
    wall: bool = False
    start: bool = False
    goal: bool = False


LEGEND = {".": Symbol(), "#": Symbol(wall=True), "S": Symbol(start=True), "G": Symbol(1.0, terminal=True, goal=True)}


@overload
def from_map(text: Any, gamma: float = ..., *, one_goal_per_task: Literal[True], **options: Any) -> Tasks: ...
@overload
def from_map(text: Any, gamma: float = ..., **options: Any) -> MDP: ...
def from_map(  # type: ignore[misc]
    text: str | os.PathLike[str],
    gamma: float = 0.9,
    *,
    legend: Mapping[str, Any] | None = None,
    slip: float = 0.0,
    default_reward: float = 0.0,
    one_goal_per_task: bool = False,
) -> MDP | Tasks:
    """Builds a grid world from rows of characters: `.` floor, `#` wall, `S` start, `G` a terminal goal that pays 1.

    Args:
        text: the map, or the `Path` of a UTF-8 file. Blank lines around it and spaces around each row are ignored.
        legend: more symbols, or changes to these. A value is a reward, or a dict with any of the keys `reward`,
            `terminal`, `wall`, `start` and `goal`.
        slip: the chance of moving sideways.
        default_reward: what cells with no reward of their own pay.
        one_goal_per_task: return a pool with a task for each goal, in reading order. In it, the other goals are floor.
    """
    rows = _rows(text if isinstance(text, str) else read_text(Path(text)))
    symbols = _legend(legend or {})
    cells = _cells(rows, symbols)

    def build(cells: dict[Cell, Symbol]) -> MDP:
        return grid(
            len(rows[0]),
            len(rows),
            start=[cell for cell, symbol in cells.items() if symbol.start],
            rewards={cell: s.reward for cell, s in cells.items() if s.reward is not None and not s.wall},
            terminal=[cell for cell, symbol in cells.items() if symbol.terminal],
            walls=[cell for cell, symbol in cells.items() if symbol.wall],
            slip=slip,
            default_reward=default_reward,
            gamma=gamma,
        )

    if not arguments.flag("one_goal_per_task", one_goal_per_task):
        return build(cells)
    goals = [cell for cell, symbol in cells.items() if symbol.goal]
    if not goals:
        raise ValueError("one_goal_per_task needs a goal, but the map has no G")
    if len(goals) * len(cells) > 10 * MAX_CELLS:
        raise ValueError(f"goals x cells may be {10 * MAX_CELLS:,}, but the map has {len(goals):,} x {len(cells):,}")
    cleared = cells | dict.fromkeys(goals, symbols["."])
    others = {cell: symbol for cell, symbol in cleared.items() if symbol != Symbol()}
    return Tasks.from_mdps(build(others | {goal: cells[goal]}) for goal in goals)


def read_text(path: Path) -> str:
    """Returns the text of a UTF-8 file that a user wrote."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _rows(text: str) -> list[str]:
    rows = [row.strip() for row in text.lstrip("\ufeff").strip().splitlines()]
    if not rows:
        raise ValueError("the map is empty")
    if (size := sum(map(len, rows))) > MAX_CELLS:
        raise ValueError(f"a map may have {MAX_CELLS:,} cells, but this one has {size:,}")
    return rows


def _cells(rows: list[str], legend: dict[str, Symbol]) -> dict[Cell, Symbol]:
    cells, width = {}, len(rows[0])
    for row, text in enumerate(rows, 1):
        for column, character in enumerate(text, 1):
            if character not in legend:
                known = f"the legend has {' '.join(legend)}"
                raise ValueError(f"unknown symbol {character!r} at row {row}, column {column} of the map; {known}")
            cells[column, len(rows) + 1 - row] = legend[character]
        if len(text) != width:
            where = f"row {row}, column {min(len(text), width) + 1}"
            raise ValueError(f"the map is ragged at {where}: that row has {len(text)} cells, but row 1 has {width}")
    if not any(symbol.start for symbol in cells.values()):
        raise ValueError(f"the map has no start in rows 1 to {len(rows)}, columns 1 to {width}; mark a cell with S")
    return cells


def _legend(given: Mapping[str, Any]) -> dict[str, Symbol]:
    legend = dict(LEGEND)
    for character, meaning in given.items():
        if not isinstance(character, str) or len(character) != 1 or character.isspace():
            raise ValueError(f"a legend's symbol must be one visible character, got {character!r}")
        fields = dict(meaning) if isinstance(meaning, Mapping) else {"reward": meaning}
        for key, value in fields.items():
            name = f"{arguments.choice('legend key', key, Symbol._fields)} of {character!r}"
            fields[key] = arguments.number(name, value, ends="()") if key == "reward" else arguments.flag(name, value)
        legend[character] = legend.get(character, Symbol())._replace(**fields)
    return legend
