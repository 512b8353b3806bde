import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlrl import agents, checks, envs
from jaxlrl.agents import Put, transfer
from tests.cases import run


class Rule:
    def init(self, setting):
        return setting.table(setting.v_max)

    def bound(self, memory, setting):
        return memory + 1.0

    def remember(self, memory, experience, setting):
        return experience.q


class Learner:
    def init(self, bound, setting):
        return {"q": bound, "n": jnp.zeros(setting.shape, int)}

    def act(self, state, at, draw):
        return agents.greedy(state["q"][at], draw)

    def observe(self, state, step, setting):
        return {"q": Put(step.pair, step.target(state["q"], setting.gamma)), "n": Put(step.pair, 1)}


def variant(base, **methods):
    return agents.part(type("Own", (base,), methods))()


def test_sound_parts_pass():
    assert checks.transfer(variant(Rule), envs.tight(size=4, slip=0)) == [
        "shapes",
        "stable types",
        "jit",
        "vmap",
        "optimism",
    ]
    assert checks.learner(variant(Learner)) == ["shapes", "stable types", "jit", "vmap"]
    assert "your own tasks" in checks.agent(agents.delayed_q(transfer=transfer.Backup(0.1)))[-1]


@pytest.mark.parametrize(
    ("methods", "explanation"),
    [
        ({"bound": lambda _, memory, setting: memory.max(axis=1)}, r"Own.bound must be floats of shape \(S, A\)"),
        (
            {"bound": lambda _, memory, setting: memory if setting.finished else 1},
            "Own.bound fails at line.*jnp.where",
        ),
        ({"bound": lambda _, memory, setting: np.maximum(memory, 0)}, "jax.numpy in place of NumPy"),
        ({"bound": lambda _, memory, setting: 0 * memory / setting.finished}, "NaN"),
        ({"bound": lambda _, memory, setting: memory / 2}, "not optimistic: in task"),
        ({"remember": lambda _, memory, experience, setting: [memory]}, "changes its structure"),
        ({"remember": lambda _, memory, experience, setting: memory > 0}, r"from float32\[16, 4\] to bool"),
        ({"remember": lambda _, memory, experience, setting: experience.model.reward}, "needs_model = True"),
        ({"refine": lambda _, memory, scratch, experience, setting: memory}, "must return a pair"),
    ],
)
def test_faults_of_a_rule_are_explained(methods, explanation):
    with pytest.raises(checks.CheckError, match=explanation):
        checks.transfer(variant(Rule, **methods))


@pytest.mark.parametrize(
    ("methods", "explanation"),
    [
        ({"init": lambda _, bound, setting: bound}, "dict"),
        ({"act": lambda _, state, at, draw: draw}, "one whole number"),
        ({"act": lambda _, state, at, draw: at}, "the actions are 0 to 3"),
        ({"observe": lambda _, state, step, setting: {"n": Put(step.pair, step.reward)}}, "from int32.* to float32"),
        ({"observe": lambda _, state, step, setting: {"m": 1}}, "some of"),
    ],
)
def test_faults_of_a_learner_are_explained(methods, explanation):
    with pytest.raises(checks.CheckError, match=explanation):
        checks.learner(variant(Learner, **methods))


def test_a_run_never_returns_the_results_of_a_nan():
    rule = variant(Rule, bound=lambda _, memory, setting: memory * jnp.nan)
    with pytest.raises(FloatingPointError, match="holds NaN in task 1 of seed 0"):
        run(agents.rmax(transfer=rule), envs.tight(size=4), episodes=5, horizon=5)


@pytest.mark.parametrize(
    "same",
    [
        lambda x: jnp.take_along_axis(jnp.sort(x), jnp.argsort(jnp.argsort(x)), 1),
        lambda x: jnp.zeros_like(x).at[jnp.arange(len(x))[::-1]].add(x[::-1]),
        lambda x: jnp.linalg.solve(jnp.eye(len(x)) * x.max() / x.max(), x),
        lambda x: jnp.minimum(x, jax.lax.top_k(x, 1)[0] + jax.random.uniform(jax.random.key(x.argmax()))),
    ],
    ids=["sort", "scatter", "solve", "random"],
)
@pytest.mark.filterwarnings("ignore:XLA cannot compile this as one kernel")
def test_a_rule_may_use_what_a_cpu_kernel_cannot_hold(same):
    def results(change):
        rule = variant(Rule, refine=lambda _, memory, scratch, experience, setting: (scratch, change(experience.bound)))
        return run(agents.rmax(transfer=rule), envs.tight(size=4, slip=0), 2, 2, episodes=40, horizon=5, audit=True)

    assert np.allclose(results(same)["looseness"], results(lambda x: x)["looseness"], atol=0.02)
