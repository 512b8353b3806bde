import os
import traceback

import jax
import pytest
from matplotlib import pyplot

from jaxlrl.engine import drivers

os.environ["MPLBACKEND"] = "agg"
pyplot.switch_backend("agg")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """Keeps the commands that tests start out of the user's own cache, and lets them share one."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.getbasetemp().parent / "jaxlrl-compiled")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(params=["sequential", "vmap"])
def driver(request):
    return request.param


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def traces(monkeypatch):
    """A list that grows whenever a driver is traced to be compiled, with nothing compiled at first."""
    seen = []

    def counted(name, original):
        def play(schedule, kernel, *args):
            if not any(f.name == "of_program" for f in traceback.extract_stack()):
                seen.append(name)
            return original(schedule, kernel, *args)

        return play

    for name, driver in drivers.DRIVERS.items():
        monkeypatch.setattr(driver, "play", counted(name, driver.play))
    return seen
