import functools
import io

import numpy as np
import pytest
from matplotlib import pyplot

import jaxlrl as lrl
from jaxlrl import agents, envs, plot
from tests.cases import run

TASKS, ODD = envs.tight(size=4), r"_a $\frac$"


@functools.cache
def swept():
    named, over = {"RMax": agents.rmax(), ODD: agents.lrmax()}, {"d_max": [0.0, np.inf], "n_known": [3, 1]}
    return run(named, TASKS, 4, 3, episodes=60, horizon=8, over=over, audit=True)


def one_cell():
    return swept().sel(d_max=0.0, n_known=3)


def test_lines_hold_the_means():
    means = one_cell()["discounted_return"].mean(["seed", "episode"]).values
    ax = pyplot.subplots()[1]
    assert plot.by_task(one_cell(), relative_to="RMax", ax=ax) is ax
    assert np.allclose([line.get_ydata() for line in ax.lines], means / means[0])
    assert np.allclose(plot.regret(one_cell()).lines[0].get_ydata()[-1], one_cell()["regret"][0].sum() / 4)
    assert np.allclose(
        plot.by_episode(one_cell(), "reward").lines[1].get_ydata(), one_cell()["reward"][1].mean(axis=(0, 1))
    )
    grid = swept()["discounted_return"].sel(agent=ODD).mean(["seed", "task", "episode"])
    assert np.allclose(plot.sweep_heat_map(swept(), "n_known", "d_max", agent=ODD).images[0].get_array(), grid)
    assert np.allclose(plot.sweep_lines(swept(), "n_known").lines[1].get_xydata(), [[1, grid[0, 1]], [3, grid[0, 0]]])


@pytest.mark.parametrize("seeds", [[0], 0, [0, 1]])
def test_any_name_and_any_number_of_seeds_can_be_drawn(seeds):
    ax = plot.by_episode(one_cell().sel(seed=seeds), relative_to=ODD, smooth=10)
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["RMax", r"_a \$\frac\$"]
    assert np.isfinite(ax.lines[0].get_ydata()).all()


def test_an_overview_of_a_sweep():
    pictures = plot.overview(swept())
    assert list(pictures) == ["by_task", "by_episode", "regret", "sweep_d_max", "sweep_n_known"]
    for picture in pictures.values():
        picture.savefig(io.BytesIO())


def test_colours_stay_with_an_agent():
    both, alone = plot.by_task(one_cell()).lines, plot.regret(one_cell().sel(agent=[ODD])).lines
    assert both[0].get_color() != both[1].get_color() == alone[0].get_color()


def test_a_grid_shows_its_walls_values_and_policy():
    mdp = envs.from_map("S.#\n..G")
    q = np.asarray(lrl.value_iteration(mdp).q)
    ax = plot.grid(mdp, q, q.argmax(axis=1))
    assert np.allclose(ax.images[1].get_array().filled(-1), [[0.9, 1, 0], [0.81, 0.9, -1]], atol=1e-4)
    assert len(ax.collections[0].U) == 4
    assert plot.grid(mdp).images[1].get_array().filled(-1).tolist() == [[0, 0, 1], [0, 0, -1]]
    assert plot.grid(mdp, np.ones((5, 4), int)).images[1].get_array().max() == 4
    with pytest.raises(ValueError, match="no grid"):
        plot.grid(envs.random_mdp())


def test_violations_and_distances():
    shares = (one_cell()["violation"].sel(agent=ODD) > 0).mean(["seed", "task"])
    assert shares.any()
    assert np.allclose(plot.violations(one_cell(), TASKS, ODD).images[1].get_array().ravel(), shares)
    assert np.allclose(plot.distances(TASKS).images[0].get_array(), lrl.distances.pairwise(TASKS))
