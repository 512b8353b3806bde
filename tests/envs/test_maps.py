import textwrap

import gymnasium
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import envs

ROOMS = "#######\n#S #  #\n#     #\n#  # G#\n#######"
MOVING_AI = "type octile\nheight 3\nwidth 4\nmap\n.T.G\n.W.@\n.S.O\n"


def same(one, other):
    tables = ("transitions", "transition_rewards", "start", "terminal")
    return one.grid == other.grid and all(np.array_equal(getattr(one, x), getattr(other, x)) for x in tables)


def value(mdp):
    return mdp.start @ lrl.value_iteration(mdp).v


@pytest.mark.parametrize(
    "text", ["S.#\n..G", "\n\n    S.#\n    ..G\n  \n", "S.#\r\n..G\r\n", "S.#\r..G", "\ufeffS.# \n\t..G\u00a0\n"]
)
def test_a_map_as_people_type_it(text, tmp_path):
    (tmp_path / "map.txt").write_bytes(text.encode())
    for mdp in (envs.from_map(text, gamma=0.5), envs.from_map(tmp_path / "map.txt", gamma=0.5)):
        assert mdp.grid.cells == ((1, 1), (2, 1), (3, 1), (1, 2), (2, 2))
        assert mdp.terminal.tolist() == [False, False, True, False, False]
        assert mdp.start @ lrl.value_iteration(mdp).v == pytest.approx(0.25, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S.#\n.xG", "'x' at row 2, column 2"),
        ("S . #\n. . G", "' ' at row 1, column 2"),
        ("S.#\n.G", "row 2, column 3"),
        ("S.#\n\n..G", "row 2, column 1"),
        ("..#\n..G", "no start in rows 1 to 2, columns 1 to 3"),
        (" \n", "empty"),
        ("S..  \n  #.G", "5 cells wide if its spaces are floor, and 3 if they are indentation"),
        ("S  .  #\n.  .  G", "only set the cells apart"),
        ("  S  #\n  #  G", "left of it could be floor or a margin"),
        ("S  # \n#  G ", "right of it could be floor or a margin"),
        ("    \nS  G", "above it could be floor or a margin"),
        ("S  G\n    ", "below it could be floor or a margin"),
        ("S  G\n#", "ragged at row 2, column 2.*write '.'"),
        ("S\t.\n..G", r"'\\t' at row 1, column 2"),
        ("maze.txt", "pathlib.Path"),
        ("type octile\nheight 1\nmap\n...", "must begin with the lines"),
        ("S" * 1_000_001, "1,000,000 cells"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_map_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        envs.from_map(text)


def test_a_map_in_another_encoding_is_named(tmp_path):
    (tmp_path / "map.txt").write_text("S.G", encoding="utf-16")
    with pytest.raises(ValueError, match="UTF-8"):
        envs.from_map(tmp_path / "map.txt")


def test_a_legend_and_several_goals():
    options = {"legend": {"L": {"reward": -2, "terminal": True}, "c": 0.5, "G": 3}, "default_reward": -0.1}
    pool = envs.from_map("GcSLG", one_goal_per_task=True, **options)
    assert pool.terminal.tolist() == [[1, 0, 0, 1, 0], [0, 0, 0, 1, 1]]
    assert pool.rewards[:, 1, 2].tolist() == [3, -0.1]
    assert pool.rewards[0, 2].tolist() == [-0.1, -0.1, 0.5, -2]
    with pytest.raises(ValueError, match="did you mean 'terminal'"):
        envs.from_map("SL", legend={"L": {"terminl": True}})


def test_the_other_goals_become_the_legends_floor():
    assert envs.from_map("S.GG", legend={".": -1}, one_goal_per_task=True)[1].rewards[:, 3].tolist() == [-1, -1, 1, 0]


def test_russell_and_norvigs_world_has_their_values(float64):
    ends = {(4, 3): 1, (4, 2): -1}
    options = {"default_reward": -0.04, "slip": 0.2, "paid_on": "action"}
    mdp = envs.grid(4, 3, walls=[(2, 2)], rewards=ends, terminal=ends, **options)
    assert value(mdp) == pytest.approx(0.2965, abs=5e-5)
    assert same(envs.from_map("...G\n.#.L\nS...", legend={"L": {"reward": -1, "terminal": True}}, **options), mdp)
    undiscounted = envs.grid(4, 3, walls=[(2, 2)], rewards=ends, terminal=ends, gamma=0.999999, **options)
    published = [0.705, 0.655, 0.611, 0.388, 0.762, 0.660, 0, 0.812, 0.868, 0.918, 0]
    assert np.allclose(lrl.value_iteration(undiscounted).v, published, atol=1e-3)


def test_no_step_is_charged_in_a_terminal_cell():
    assert value(envs.grid(3, 1, terminal=[(3, 1)], default_reward=-1, paid_on="action")) == pytest.approx(-1.9)


def test_a_goal_in_the_legend_pays_and_ends():
    assert same(envs.from_map("S.X", legend={"X": {"goal": True}}), envs.from_map("S.G"))
    assert value(envs.from_map("S.X", legend={"X": {"goal": True, "reward": 2}})) == pytest.approx(1.8)
    assert value(envs.from_map("S.X", legend={"X": {"goal": True, "terminal": False}})) == pytest.approx(9)


def test_a_wall_cannot_pay():
    with pytest.raises(ValueError, match="'#' is a wall, which is never entered; drop its reward"):
        envs.from_map("S#G", legend={"#": -1})
    assert value(envs.from_map("S#G", legend={"#": {"wall": False, "reward": -0.5}})) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("text", "dotted"),
    [
        (ROOMS, ROOMS.replace(" ", ".")),
        ("\n" + textwrap.indent(ROOMS, "    ") + "\n    ", ROOMS.replace(" ", ".")),
        (ROOMS.replace("\n", " \r\n") + " ", ROOMS.replace(" ", ".")),
        ("S #  \n  # G", "S.#..\n..#.G"),
        ("S   \n    \n   G", "S...\n....\n...G"),
        ("S  G  \n  # ", "S..G\n..#."),
        ("S.#\n      ..G", "S.#\n..G"),
        ("  S.#  \n  ..G  ", "S.#\n..G"),
    ],
    ids=range(8),
)
def test_spaces_are_floor_but_margins_are_not(text, dotted):
    assert same(envs.from_map(text, legend={".": -0.5}), envs.from_map(dotted, legend={".": -0.5}))


def test_a_legend_may_define_the_space():
    assert value(envs.from_map("S G", legend={" ": -0.5})) == pytest.approx(0.4)


@pytest.mark.parametrize(
    "rows", [["S.#", "..G"], ("S.#\r\n", "..G\n"), [list("S.#"), list("..G")], np.array(["S.#", "..G"])]
)
def test_a_list_of_rows(rows):
    assert same(envs.from_map(rows), envs.from_map("S.#\n..G"))


def test_frozen_lakes_own_rows_give_its_value():
    rows, legend = gymnasium.make("FrozenLake-v1").unwrapped.desc, {"F": 0, "H": {"terminal": True}}
    assert value(envs.from_map(rows, 0.99, legend=legend, slip=2 / 3)) == pytest.approx(0.542026, abs=1e-5)


@pytest.mark.parametrize("rows", [[[0, 1], [1, 0]], [["S", ".."]], [3], b"S.G", None])
def test_rows_of_anything_else_are_named(rows):
    with pytest.raises(TypeError, match="list of"):
        envs.from_map(rows)


def test_a_moving_ai_map_has_that_formats_symbols():
    expected = envs.from_map("S#G.\n.#.#\n...#")
    for text in (MOVING_AI, MOVING_AI.replace("\n", "\r\n"), MOVING_AI.splitlines()):
        assert same(envs.from_map(text, start=(1, 3), goals=[(3, 3)]), expected)
    marked = envs.from_map(MOVING_AI, legend={"S": {"start": True}, "G": {"goal": True}})
    assert same(marked, envs.from_map(".#.G\n.#.#\n.S.#"))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (MOVING_AI, {"goals": (3, 3)}, "pass start=.* S is swamp"),
        (MOVING_AI, {"start": (1, 1)}, "G is ground; pass goals="),
        (MOVING_AI, {"start": (1, 1), "goals": (2, 3)}, r"goal \(2, 3\) is a wall"),
        (MOVING_AI[:-5], {"start": (1, 1)}, r"\(4, 3\), but the map has \(4, 2\)"),
        ("S.G", {"start": (1, 1, 2, 1)}, "start must be a list of"),
    ],
    ids=range(5),
)
def test_a_missing_or_misplaced_cell_is_named(text, options, cause):
    with pytest.raises(ValueError, match=cause):
        envs.from_map(text, **options)
