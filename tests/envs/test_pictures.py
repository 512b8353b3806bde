import io

import numpy as np

import jaxlrl as lrl
from jaxlrl import envs, plot


def corridor(available):
    successors = np.clip(np.arange(3)[:, None, None] + [[-1], [1]], 0, 2)
    layout = envs.grid(3, 1, moves=[(-1, 0), (1, 0)]).grid
    return lrl.MDP.from_successors(successors, 1, -1.0 - successors, 0.5, grid=layout, available=available)


ONE_WAY = corridor([[False, True], [False, True], [True, True]])


def test_forbidden_actions_have_no_colour_and_no_arrow():
    q = np.asarray(lrl.value_iteration(ONE_WAY).q)
    for table in (q, np.where(ONE_WAY.available, q, 7), np.where(ONE_WAY.available, q, np.inf)):
        ax = plot.grid(ONE_WAY, table, np.full((3, 2), 0.5))
        assert np.allclose(ax.images[1].get_array().filled(0), [[-14 / 3, -16 / 3, -14 / 3]], atol=1e-4)
        assert (ax.collections[0].U > 0).tolist() == [True, True, False, True]


def test_infinite_values_do_not_look_like_walls():
    ax = plot.grid(ONE_WAY, [np.inf, 2, -np.inf])
    ax.figure.savefig(io.BytesIO())
    image = ax.images[1]
    assert image.to_rgba(image.get_array())[0, ::2].tolist() == [[1, 0, 0, 1], [0, 0, 0, 1]]
    assert image.colorbar.extend == "both"


def test_infinite_distances_are_drawn(monkeypatch):
    monkeypatch.setattr(plot.grids, "pairwise", lambda tasks: np.array([[0, np.inf], [np.inf, 0]]))
    image = plot.distances(None).images[0]
    assert image.to_rgba(image.get_array())[0, 1].tolist() == [1, 0, 0, 1]


def test_cells_that_pay_for_acting_show_their_own_rewards():
    rewards = {(1, 1): 0.1, (2, 1): 0.2, (3, 1): 1}
    mdp = envs.grid(3, 1, rewards=rewards, terminal=[(3, 1)], paid_on="action", gamma=0.5)
    assert np.allclose(plot.grid(mdp).images[1].get_array(), [[0.1, 0.2, 0.7]])
