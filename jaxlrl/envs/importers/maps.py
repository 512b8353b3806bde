"""Grid worlds typed as text."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

from jaxlrl import arguments
from jaxlrl.envs.families import pool
from jaxlrl.envs.grids import MAX_CELLS, Cell, as_cells, grid
from jaxlrl.envs.importers import rows as typed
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


FLOOR, WALL, GOAL = Symbol(), Symbol(wall=True), Symbol(1.0, terminal=True, goal=True)
LEGEND = {".": FLOOR, "#": WALL, "S": Symbol(start=True), "G": GOAL}
MOVING_AI = dict.fromkeys(".GS", FLOOR) | dict.fromkeys("@OTW", WALL)
"""Ground, ground and swamp; out of bounds twice, trees, and water, which cannot be entered from the ground."""


@overload
def from_map(text: Any, gamma: float = ..., *, one_goal_per_task: Literal[True], **options: Any) -> Tasks: ...
@overload
def from_map(text: Any, gamma: float = ..., **options: Any) -> MDP: ...
def from_map(  # type: ignore[misc]
    text: str | Sequence[Sequence[str]] | os.PathLike[str],
    gamma: float = 0.9,
    *,
    legend: Mapping[str, Any] | None = None,
    slip: float = 0.0,
    default_reward: float = 0.0,
    one_goal_per_task: bool = False,
    paid_on: str = "arrival",
    start: Cell | Iterable[Cell] | None = None,
    goals: Cell | Iterable[Cell] = (),
    reward_noise: float | str | None = None,
) -> MDP | Tasks:
    """Builds a grid world from rows of characters: `.` or a space floor, `#` wall, `S` start, `G` a goal.

    A goal pays 1 and is terminal. Below a MovingAI header the symbols are that format's, which has no start or goal.

    Args:
        text: the map, a list of its rows, or the `Path` of a UTF-8 file.
        legend: more symbols, or changes to these. A value is a reward, or a dict with any of the keys `reward`,
            `terminal`, `wall`, `start` and `goal`.
        slip: the chance of moving sideways.
        default_reward: what cells with no reward of their own pay.
        one_goal_per_task: return a pool with a task for each goal, in reading order. In it, the other goals are floor.
        paid_on: as in `grid`.
        start: a cell (x, y) or several, in place of the map's own.
        goals: cells that are goals, beside the map's own.
        reward_noise: as in `MDP.from_arrays`.
    """
    cells, floor = _read(text, {} if legend is None else legend, as_cells("goals", goals, or_one=True))
    width, height = max(cells)
    start = [cell for cell, symbol in cells.items() if symbol.start] if start is None else start
    if not (starts := as_cells("start", start, or_one=True)):
        remedy = "pass start=(x, y), or mark a cell with S (but in a MovingAI map S is swamp)"
        raise ValueError(f"the map has no start in rows 1 to {height}, columns 1 to {width}; {remedy}")
    walls = [cell for cell, symbol in cells.items() if symbol.wall]
    options: dict[str, Any] = {"slip": slip, "default_reward": default_reward, "paid_on": paid_on}
    options |= {"gamma": gamma, "reward_noise": reward_noise}

    def build(cells: dict[Cell, Symbol]) -> MDP:
        rewards = {cell: symbol.reward for cell, symbol in cells.items() if symbol.reward is not None}
        terminal = [cell for cell, symbol in cells.items() if symbol.terminal]
        return grid(width, height, start=starts, rewards=rewards, terminal=terminal, walls=walls, **options)

    if not arguments.flag("one_goal_per_task", one_goal_per_task):
        return build(cells)
    ends = [cell for cell, symbol in cells.items() if symbol.goal]
    if not ends:
        raise ValueError("one_goal_per_task needs a goal, but the map has no G")
    cleared = cells | dict.fromkeys(ends, floor)
    others = {cell: symbol for cell, symbol in cleared.items() if symbol not in (FLOOR, WALL)}
    return pool((build(others | {goal: cells[goal]}) for goal in ends), len(ends), "mark fewer goals")


def read_text(path: Path) -> str:
    """Returns the text of a UTF-8 file that a user wrote."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _read(source: Any, given: Mapping[str, Any], goals: tuple[Cell, ...]) -> tuple[dict[Cell, Symbol], Symbol]:
    """Returns what each cell is, in reading order, and what floor is."""
    text, size = typed.without_header(
        read_text(Path(source)) if isinstance(source, os.PathLike) else typed.as_text(source)
    )
    legend = _legend(given, MOVING_AI if size else LEGEND)
    rows = typed.split(text, {key for key, symbol in legend.items() if symbol.wall}, space_in_legend=" " in given)
    if size and size != (len(rows[0]), len(rows)):
        raise ValueError(f"the header gives a width and height of {size}, but the map has {len(rows[0]), len(rows)}")
    cells = _cells(rows, legend)
    for cell in goals:
        if cells.get(cell, WALL).wall:
            raise ValueError(f"the goal {cell} is a wall or lies outside the {len(rows[0])} x {len(rows)} map")
        cells[cell] = legend["G"] if legend["G"].goal else GOAL
    if size and "G" in text and "G" not in given and not any(symbol.goal for symbol in cells.values()):
        raise ValueError('in a MovingAI map G is ground; pass goals=[(x, y)], or legend={"G": {"goal": True}}')
    return cells, legend["."]


def _cells(rows: list[str], legend: dict[str, Symbol]) -> dict[Cell, Symbol]:
    cells = {}
    for row, text in enumerate(rows, 1):
        for column, character in enumerate(text, 1):
            if character not in legend:
                known = f"the legend has {' '.join(legend).strip()}"
                known += "; to read a file, pass a pathlib.Path" if len(rows) == 1 else ""
                raise ValueError(f"unknown symbol {character!r} at row {row}, column {column} of the map; {known}")
            cells[column, len(rows) + 1 - row] = legend[character]
    return cells


def _legend(given: Mapping[str, Any], standard: dict[str, Symbol]) -> dict[str, Symbol]:
    if not isinstance(given, Mapping):
        raise TypeError(f"legend must be a dict from symbols to their meanings, got {given!r:.60}")
    legend = standard | {key: _symbol(key, meaning, standard.get(key, FLOOR)) for key, meaning in given.items()}
    legend.setdefault(" ", legend["."])
    return legend


def _symbol(character: Any, meaning: Any, usual: Symbol) -> Symbol:
    """Returns the usual meaning of a character, with the changes that a legend asks for."""
    if not isinstance(character, str) or len(character) != 1 or (character.isspace() and character != " "):
        raise ValueError(f"a legend's symbol must be one visible character or a space, got {character!r}")
    fields = dict(meaning) if isinstance(meaning, Mapping) else {"reward": meaning}
    for key, value in fields.items():
        name = f"{arguments.choice('legend key', key, Symbol._fields)} of {character!r}"
        fields[key] = arguments.number(name, value, ends="()") if key == "reward" else arguments.flag(name, value)
    if fields.get("goal"):
        usual = GOAL._replace(start=usual.start)
    if not fields.pop("wall", usual.wall):
        return usual._replace(wall=False, **fields)
    if lost := [key for key, value in fields.items() if value]:
        raise ValueError(f'{character!r} is a wall, which is never entered; drop its {lost[0]}, or add "wall": False')
    return WALL
