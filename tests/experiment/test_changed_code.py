"""A run follows whatever a user's code reads, and a folder never mixes the results of different code."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, identity
from jaxlrl.agents.learners import QLearning
from jaxlrl.experiment import description
from tests.cases import python, run
from tests.experiment.folders import contents, results

NOTEBOOK = """
import pathlib, types
import jax, jax.numpy as jnp, numpy as np, pandas as pd
from jaxlrl import agents

LEVEL, STATE, CHOSEN, SERIES, KEY, log = 3.0, 0, {3}, pd.Series([3.0]), jax.random.key(0), []
config = types.ModuleType("config")
config.MARGIN = 3.0

def helper():
    return LEVEL

def body(i, x):
    return x + LEVEL

def weights():
    w = np.full(2, 3.0)
    w[STATE] = -9
    return jnp.asarray(w)[1]

jitted = jax.jit(helper)

@agents.part
class Own(agents.transfer.Vmax):
    read: object = helper
    pick: object = jnp.maximum
    scale: float = 1.0
    HEIGHT = 3.0

    def bound(self, memory, setting):
        log.append(1)
        return setting.table(self.pick(self.scale * (%s), -20))
"""
# What a rule reads, a change to that, and the bound that follows. Before the change it is 3.
READS = {
    "a global": ("LEVEL or 1.0", "LEVEL = 2.0", 2),
    "an index": ("weights()", "STATE = 1", -9),
    "a set": ("max(CHOSEN)", "CHOSEN.add(4)", 4),
    "a Series": ("SERIES.iloc[0]", "SERIES.iloc[0] = 2", 2),
    "a class attribute": ("self.HEIGHT", "Own.HEIGHT = 2.0", 2),
    "a module's attribute": ("config.MARGIN", "config.MARGIN = 2.0", 2),
    "a function in a field": ("self.read()", "LEVEL = 2.0", 2),
    "a function": ("helper()", "def helper(): return 2.0", 2),
    "a jitted function": ("jitted()", "LEVEL = 2.0", 2),
    "a loop's body": ("jax.lax.fori_loop(0, 1, body, 0.0)", "LEVEL = 2.0", 2),
    "a file": ("len(pathlib.Path('level').read_text())", "pathlib.Path('level').write_text('ab')", 2),
    "a random key": ("3 - jax.random.key_data(KEY)[1]", "KEY = jax.random.key(1)", 2),
    "a callback": (
        "jax.pure_callback(lambda level=LEVEL: np.float32(level), jnp.zeros(()))",
        "LEVEL = 2.0",
        2,
    ),
}
NOTHING = lrl.MDP.from_arrays([[[1]]], [[-1]])  # Q* is -10.


def notebook(expression):
    names = {"__name__": "notebook"}
    exec(NOTEBOOK % expression, names)
    return names


def bound(rule, seeds=1, **options):
    """Returns the rule's bound, as the audit saw it."""
    agent = agents.q_learning(transfer=rule, v_max=10)
    return round(
        run(agent, NOTHING, seeds, episodes=1, horizon=1, audit=True, **options)["looseness"].mean().item() - 10, 3
    )


@pytest.mark.filterwarnings("ignore:XLA cannot compile this as one kernel")
@pytest.mark.parametrize(("expression", "change", "changed"), READS.values(), ids=READS)
def test_a_run_follows_what_a_rule_reads(expression, change, changed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "level").write_text("abc")
    names = notebook(expression)
    assert bound(names["Own"](), out="out") == bound(names["Own"](), 2, out="out") == 3
    before = contents(tmp_path / "out")
    exec(change, names)
    assert bound(names["Own"]()) == changed
    with pytest.raises(ValueError, match=r"another experiment.*'agent'"):
        bound(names["Own"](), out="out")
    assert contents(tmp_path / "out") == before


def test_an_unchanged_rule_is_compiled_once_and_has_one_digest_in_every_process(traces):
    names = notebook("jnp.sort(jax.nn.relu(jax.random.uniform(KEY, 3) * np.arange(3)))[0] + 3")
    assert bound(names["Own"]()) == bound(names["Own"](scale=2.0)) / 2 == 3
    assert len(traces) == 1
    function = "lambda x: jax.lax.cond(x > 0, jax.nn.relu, lambda y: jax.random.normal(jax.random.key(0)), x)"
    code = f"import jax; from jaxlrl import identity; print(identity.of_program({function}, [1.0]))"
    assert python("-c", code).stdout.strip() == identity.of_program(eval(function), [1.0])


def test_one_entry_of_a_large_constant_counts():
    def digest(table):
        return identity.of_program(lambda i: jax.jit(lambda i: table[i])(i), [0])

    assert digest(jnp.zeros(10_000)) == digest(jnp.zeros(10_000)) != digest(jnp.zeros(10_000).at[5000].set(1e-30))


def test_changed_code_cannot_come_in_with_a_new_swept_value(tmp_path):
    names = notebook("LEVEL")
    assert [bound(names["Own"](), over={"scale": [x]}, out=tmp_path) for x in (1.0, 2.0)] == [3, 6]
    names["LEVEL"] = 2.0
    with pytest.raises(ValueError, match="the code of 'agent'"):
        bound(names["Own"](), over={"scale": [3.0]}, out=tmp_path)


def test_two_functions_of_one_name_are_told_apart(tmp_path):
    def sweep(**levels):
        over = {"read": {label: lambda level=level: level for label, level in levels.items()}}
        return bound(notebook("self.read()")["Own"](), over=over, out=tmp_path)

    assert (sweep(a=1.0), sweep(a=1.0, b=2.0)) == (1, 1.5)
    with pytest.raises(ValueError, match="the code of 'agent'"):
        sweep(a=2.0, b=1.0)


def test_what_prepare_reads_counts(tmp_path):
    config = types.SimpleNamespace(LEVEL=3.0)

    @agents.part
    class Own(agents.transfer.Vmax):
        def prepare(self, tasks):
            return agents.transfer.Table(config.LEVEL)

    assert bound(Own(), out=tmp_path) == 3
    config.LEVEL = 2.0
    with pytest.raises(ValueError, match="prepares from the tasks"):
        bound(Own(), out=tmp_path)


def test_under_another_jax_the_same_rule_resumes_and_a_changed_one_does_not(tmp_path, monkeypatch):
    names = notebook("LEVEL")
    bound(names["Own"](), out=tmp_path)
    monkeypatch.setitem(description.versions(), "jax", "99")
    names["LEVEL"] = 3.001
    with pytest.raises(ValueError, match=r"something else on fixed inputs \(its bound was 1\.5 and is now 1\.5005\)"):
        bound(names["Own"](), 2, out=tmp_path)
    names["LEVEL"] = 3.0
    assert bound(names["Own"](), 2, out=tmp_path) == 3


def test_a_new_setting_blocks_a_resume_only_once_it_is_set(tmp_path):
    bound(notebook("LEVEL")["Own"](), out=tmp_path)
    later = agents.part(
        type("Own", (notebook("LEVEL * self.new")["Own"],), {"__annotations__": {"new": float}, "new": 1.0})
    )
    with pytest.raises(ValueError, match=r"transfer\.new is set only here"):
        bound(later(new=2.0), 2, out=tmp_path)
    assert bound(later(), 2, out=tmp_path) == 3


def test_another_library_resumes_only_if_it_computes_the_same(tmp_path, monkeypatch, new_process):
    def attempt(seeds, learner=QLearning, name="Q"):
        return results(seeds, agents={name: agents.Agent(learner())}, over={}, out=tmp_path)

    expected, observe = attempt(2), QLearning.observe
    with monkeypatch.context() as patch:
        slower = lambda self, *args: observe(jax.tree.map(lambda x: 0.99 * x, self), *args)  # noqa: E731
        patch.setattr(QLearning, "observe", slower)
        new_process()
        with pytest.raises(ValueError, match="'Q' computes something else on fixed inputs"):
            attempt(3)
        with pytest.raises(ValueError, match="another jaxlrl wrote it"):
            attempt(3, name="New")
    new_process()
    fields = [("new", float, 0.0)]
    later = dataclasses.make_dataclass("QLearning", fields, bases=(QLearning,), frozen=True)
    later = agents.part(type("QLearning", (later,), {"__module__": QLearning.__module__}))
    xr.testing.assert_equal(attempt(3, later).sel(seed=[0, 1]), expected)


def test_a_patch_of_the_library_counts_although_its_files_are_the_same(tmp_path, monkeypatch, new_process):
    results(2, out=tmp_path)
    library = description.library
    new_process()
    monkeypatch.setattr(description, "library", library)
    monkeypatch.setattr("jaxlrl.agents.transfer.lipschitz._ROUNDING", 1.001)
    with pytest.raises(ValueError, match="the code of 'LRMax'"):
        results(3, out=tmp_path)


def test_another_driver_resumes(tmp_path):
    results(2, out=tmp_path)
    assert results(3, out=tmp_path, driver="vmap").attrs["driver"] == ["sequential", "vmap"]
