"""What the engine promises to users' own learners and rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, agents, checks, envs
from jaxlrl.agents import Agent, Counts, Put, greedy, part, transfer
from tests.cases import line, run

ARMS = MDP.from_arrays(np.ones((1, 8, 1)), [np.arange(8) / 8])


def actions(agent, tasks=ARMS, seeds=1, num_tasks=1, **options):
    return run(agent, tasks, seeds, num_tasks, trajectory=True, **options)["step_action"].values[0]


class Idle:
    def init(self, bound, setting):
        return {"q": bound}

    def act(self, state, at, draw):
        return 0

    def observe(self, state, step, setting):
        return {}


@part
class Restless(Idle):
    """Needs seven sweeps after every tenth step. Its action shows how many it still lacks."""

    done: int = 1

    def init(self, bound, setting):
        return {"q": bound, "left": 7}

    def act(self, state, at, draw):
        return state["left"]

    def observe(self, state, step, setting):
        return {"left": jnp.where(step.time % 10 == 0, 7, state["left"])}

    def settled(self, state, setting):
        return state["left"] == 0

    def sweep(self, state, model, setting):
        return {"left": state["left"] - self.done}


def test_a_planner_acts_only_while_settled(driver):
    assert not run(Agent(Restless()), ARMS, 3, episodes=20, horizon=7, driver=driver)["reward"].any()


@part
class Punctual(Idle):
    """Is due to plan every ten steps, by the clock alone. Its action shows whether it is overdue."""

    def init(self, bound, setting):
        return {"q": bound, "due": jnp.uint32(0)}

    def act(self, state, at, draw, setting):
        return setting.time >= state["due"]

    def settled(self, state, setting):
        return setting.time < state["due"]

    def sweep(self, state, model, setting):
        return {"due": setting.time + 10}


def test_a_planner_may_be_unsettled_by_the_clock(driver):
    assert not run(Agent(Punctual()), ARMS, episodes=20, horizon=7, driver=driver)["reward"].any()


def test_an_inspector_runs_the_code_of_the_moment_it_was_made():
    config = {"arm": 1}
    agent = Agent(part(type("Own", (Idle,), {"act": lambda *args: config["arm"]}))())
    first = lrl.Inspector(agent, ARMS, episodes=1, horizon=1)
    config["arm"] = 2
    assert [x.step().action for x in (first, lrl.Inspector(agent, ARMS, episodes=1, horizon=1))] == [1, 2]


def test_a_nan_bound_is_refused_also_by_a_learner_that_would_not_notice():
    rule = part(type("Own", (transfer.Vmax,), {"bound": lambda _, memory, setting: setting.table(jnp.nan)}))()
    with pytest.raises(FloatingPointError, match="the bound of 'agent' holds NaN"):
        run(
            Agent(part(type("Own", (Idle,), {"init": lambda *x: {"q": jnp.zeros((1, 8))}}))(), rule),
            ARMS,
            episodes=1,
            horizon=1,
        )


def test_the_audit_sees_no_transfer_in_a_table_that_has_learned_nothing():
    rules = {"transfer": {"none": None, "MaxQInit": transfer.MaxQInit(warmup_tasks=1)}}
    found = lrl.sweep(agents.ucbvi(), envs.tight(size=4), rules, num_tasks=2, episodes=1, horizon=7, audit=True)
    assert not found["tightened"].any()
    assert np.allclose(*found["looseness"][0])


def test_a_planner_that_never_settles_gets_an_error(driver):
    with pytest.raises(ValueError, match="planner of 'agent' never settles in task 1 of seed 0"):
        run(Agent(Restless(0)), ARMS, episodes=20, horizon=7, driver=driver)


@part
class Writer(Idle):
    """Its action shows which of three entries it has written to, as bits."""

    place: int = 0

    def init(self, bound, setting):
        return {"q": bound, "marks": jnp.zeros(3, int)}

    def act(self, state, at, draw):
        return (state["marks"] * jnp.array([1, 2, 4])).sum()

    def observe(self, state, step, setting):
        return {"marks": Put((self.place,), 1)}


def test_put_indexes_as_jax_does(driver):
    results = lrl.sweep(Agent(Writer()), ARMS, {"place": [1, -1, -3, 3, -4]}, episodes=2, horizon=1, driver=driver)
    assert (8 * results["reward"].values[0, :, 0, 0, 1]).tolist() == [2, 4, 1, 0, 0]


@part
class Witness(Idle):
    """Notes what it is told."""

    needs_counts = True

    def init(self, bound, setting):
        return {"q": bound, "begun": 0, "seen": 0, "lasts": 0, "keys": jnp.zeros((2, 40)), "where": jnp.zeros(3, int)}

    def begin_episode(self, state, counts, setting):
        drawn = Put((0, setting.episode), jax.random.uniform(setting.key))
        return {"begun": state["begun"] + 1, "seen": counts.visits.sum(), "keys": drawn}

    def act(self, state, at, draw, setting):
        return setting.step < setting.horizon - 2 + setting.episode % 2

    def observe(self, state, step, setting):
        drawn, where = Put((1, setting.time), jax.random.uniform(setting.key)), [setting.time, step.time, step.visits]
        return {"lasts": state["lasts"] + step.last, "keys": drawn, "where": jnp.stack(where).astype(int)}


@part
class Keeper(transfer.Vmax):
    """Shows in the next task's bound what the learner ended with."""

    def init(self, setting):
        return 0.0

    def bound(self, memory, setting):
        return setting.table(memory)

    def remember(self, memory, experience, setting):
        return experience.learner["begun"] + experience.counts.visits.sum() / 100 + experience.learner["keys"].mean()


def test_episodes_steps_counts_and_keys():
    agent, sizes = Agent(Witness(), Keeper()), {"episodes": 6, "horizon": 4}
    inside = lrl.Inspector(agent, line(3), 5, 2, **sizes).go_to(episode=6)
    assert inside.trajectory["action"][:2].tolist() == [[1, 1, 0, 0], [1, 1, 1, -1]]
    seen = inside.learner
    assert [seen[name] for name in ("begun", "seen", "lasts")] == [6, 18, 6]
    assert seen["where"].tolist() == [20, 21, 3]
    assert inside.go_to(2).bound == pytest.approx(6.21 + seen["keys"].mean())
    other = lrl.Inspector(agent, line(3), 6, 2, **sizes).go_to(episode=6).learner
    keys = np.array([x["keys"] for x in (seen, inside.go_to(episode=6).learner, other)])
    assert len(np.unique(keys[keys > 0])) == 3 * (6 + 21)
    for driver in ("sequential", "vmap"):
        found = (
            run(agent, line(3), [9, 5], 2, **sizes, audit=True, driver=driver)["looseness"].sel(seed=5, task=2).item()
        )
        assert found == pytest.approx(inside.bound.mean() - np.mean(lrl.value_iteration(line(3)).q))


@part
class Remembering(transfer.Vmax):
    """Hands PSRL the counts of the last task."""

    def init(self, setting):
        return Counts.empty(setting)

    def remember(self, memory, experience, setting):
        return experience.counts

    def hand_over(self, memory, setting):
        return memory

    needs_counts = True


def test_a_rule_hands_over_what_the_learner_takes(driver):
    named = {"alone": agents.psrl(), "given": agents.psrl(transfer=Remembering())}
    regret = run(named, line(4), 8, 2, episodes=60, horizon=6, driver=driver)["regret"].mean(["seed", "episode"])
    assert regret[0, 0] == regret[1, 0]
    assert regret[1, 1] < regret[0, 1] / 3
    with pytest.raises(TypeError, match="hands over a Counts, but the learner QLearning declares no type"):
        run(agents.q_learning(transfer=Remembering()), line(4), episodes=1, horizon=1)


@part
class Doubtful(transfer.Vmax):
    """Holds that only the first arm pays, and well, until that arm has refuted it."""

    withdraws: bool = True

    def bound(self, memory, setting):
        return setting.table(-1).at[:, 0].set(setting.v_max)

    def refine(self, memory, scratch, experience, setting):
        return scratch, jnp.where(experience.model.known[0, 0], setting.v_max, self.bound(memory, setting))


@pytest.mark.parametrize(
    "agent", [agents.rmax(), agents.delayed_q(1), agents.q_learning(1, 0), agents.mbie_eb(0.1), agents.ucbvi(0.1)]
)
def test_a_rule_may_withdraw_its_bound(agent):
    firm = transfer.Table([[10] * 7 + [-1]])
    agent, over = agent.replace(transfer=transfer.Minimum([Doubtful(), firm])), {"withdraws": [False, True]}
    results = lrl.sweep(agent, ARMS, over, episodes=2000, horizon=1, audit=True).squeeze()
    assert (8 * results["reward"][:, -1]).values.tolist() == [0, 6]
    assert results["violation_rate"][1] == 7 / 8


@pytest.mark.parametrize(("name", "refused"), [("reward", True), ("sound", True), ("step_size", False)])
def test_a_measure_never_takes_the_place_of_a_result(name, refused):
    @part
    class Measuring(transfer.Vmax):
        level: float = 0.0

        def diagnose(self, memory, experience, setting):
            return {name: self.level}

    agent = agents.q_learning(transfer=transfer.Minimum([Measuring(3.0), Measuring(4.0)]))
    if refused:
        with pytest.raises(ValueError, match=f"measure '{name}'"):
            run(agent, ARMS, episodes=2, horizon=2, diagnostics=True)
    else:
        results = run(agent, ARMS, episodes=2, horizon=2, diagnostics=True).isel(update=0)
        assert (results[name], results[f"{name}_2"]) == (3, 4)


@pytest.mark.parametrize(
    ("base", "wrong", "right"),
    [
        (transfer.Vmax, "refnie", "refine"),
        (transfer.Vmax, "Refine", "refine"),
        (transfer.Vmax, "need_model", "needs_model"),
        (Idle, "begin_epsiode", "begin_episode"),
    ],
)
def test_the_checks_name_a_misspelt_member(base, wrong, right):
    own = part(type("Own", (base,), {wrong: lambda *args: None}))()
    with pytest.raises(checks.CheckError, match=f"has '{wrong}', which nothing calls; did you mean '{right}'"):
        (checks.learner if base is Idle else checks.transfer)(own)


def test_half_a_planner_is_refused():
    with pytest.raises(TypeError, match="lacks settled"):
        Agent(part(type("Own", (Idle,), {"sweep": Restless.sweep}))())


@pytest.mark.parametrize(
    "agent",
    [agents.rmax(), agents.delayed_q(), agents.mbie_eb(), agents.ucbvi(transfer=transfer.Lipschitz(0.1))],
)
def test_an_agent_that_needs_a_discount_says_so(agent):
    with pytest.raises(ValueError, match=r"(RMax|DelayedQ|MBIEEB|Lipschitz) needs a discount"):
        run(agent, line(4, gamma=1.0), episodes=1, horizon=1)


@part
class Falling(transfer.Vmax):
    """Lowers the bound on the unknown pairs, once the first pair is known."""

    def refine(self, memory, scratch, experience, setting):
        return scratch, setting.table(jnp.where(experience.model.known[0, 0], 3.0, 10.0))


def test_a_lowered_bound_reaches_a_learner_that_has_no_tighten():
    inside = lrl.Inspector(Agent(part(type("Own", (Idle,), {}))(), Falling(), n_known=2), ARMS, episodes=1, horizon=2)
    assert inside.go_to(episode=1).q[0].tolist() == pytest.approx([10] + [3] * 7)


def test_a_lowered_bound_lets_delayed_q_learn_again():
    # State 0 leads to 1, which ends the episode. Its second action is never tried, so only the rule can lower it.
    mdp = MDP.from_arrays(np.eye(3)[[[1, 1], [2, 2], [2, 2]]], np.zeros((3, 2)), terminal=[0, 0, 1])
    inside = lrl.Inspector(agents.delayed_q(1, 0.0, transfer=Falling(), n_known=5), mdp, episodes=6, horizon=2)
    for _ in range(12):
        inside.step(0)
    assert inside.q[0, 0] == pytest.approx(0.9 * 3)


def test_delayed_q_learns_again_after_any_update():
    mdp = MDP.from_arrays(np.eye(3)[[[1, 1], [2, 2], [2, 2]]], np.zeros((3, 2)), terminal=[0, 0, 1])
    inside = lrl.Inspector(agents.delayed_q(1, 0.0), mdp, episodes=6, horizon=2)
    for action in [0, 0] * 4 + [0, 1]:
        inside.step(action)
    assert (inside.q[0, 0], inside.learner["learning"][0, 0]) == (pytest.approx(9), False)
    inside.step(0)
    assert inside.q[0, 0] == 0


def test_a_rule_remembers_terminal_states_as_worth_nothing():
    agent = agents.q_learning(transfer=transfer.MaxQInit(warmup_tasks=1))
    bound = lrl.Inspector(agent, line(1, 3), num_tasks=2, episodes=5, horizon=20).go_to(2).bound
    assert bound[1:].tolist() == [[0, 0], [20, 20]]


def test_the_online_estimate_goes_on_rising_after_its_warm_up():
    pool = Tasks.from_mdps(MDP.from_arrays([[[1]]], [[reward]]) for reward in (0.5, 0.51, 0.6))
    for agent in (agents.backup_rmax(warmup_tasks=2), agents.lrmax(epsilon=0, online=True, warmup_tasks=2)):
        inside = lrl.Inspector(agent.replace(tol=1e-5), pool, order=[0, 1, 2, 2], episodes=1, horizon=10)
        assert [inside.go_to(task).bound.item() for task in (3, 4)] == pytest.approx([5.1, 6], abs=0.06)


def test_the_audit_also_measures_the_learners_own_table():
    mdp = MDP.from_arrays([[[0.5, 0.5]]] * 2, [[[0, 1]]] * 2, gamma=0)
    results = run(agents.rmax(1), mdp, 8, episodes=1, horizon=1, audit=True).squeeze()
    unlucky = (results["reward"] == 0).values
    assert 0 < unlucky.sum() < 8
    assert np.allclose([results["q_violation_rate"], results["q_violation_depth"]], unlucky / 2)
    assert not results["violation_rate"].any()


def test_a_learner_over_the_horizon_is_audited_against_that_horizon():
    pool = envs.tight(size=4, slip=0, pool_size=1)
    named = {"MaxQInit": transfer.MaxQInit(warmup_tasks=1), "zero": transfer.Zero()}
    results = lrl.sweep(agents.ucbvi(0.1), pool, {"transfer": named}, num_tasks=2, episodes=200, horizon=7, audit=True)
    assert results["violation_rate"].sel(task=2).values.ravel().tolist() == [0, 1]


def test_that_audit_allows_for_the_costs_beyond_the_horizon():
    # Q* is -2. Of that, -1.5 falls within the episode.
    mdp, tables = MDP.from_arrays([[[1]]], [[-1]], gamma=0.5), {"q": [-2, -2.25]}
    results = lrl.sweep(agents.ucbvi(transfer=transfer.Table(0)), mdp, tables, episodes=1, horizon=2, audit=True)
    assert results["violation_depth"].values.ravel().tolist() == [0, 0.25]


@part
class Posterior:
    """The manual's PSRL, less its rewards."""

    needs_counts = over_horizon = True

    def init(self, bound, setting):
        return {"q": bound}

    def begin_episode(self, state, counts, setting):
        moves = jax.random.dirichlet(setting.key, 0.2 + counts.transitions)
        return {
            "q": setting.plan(
                lambda values, step: counts.model.reward + moves @ (values + 1e-3 * jnp.arange(5)), counts
            )
        }

    def act(self, state, at, draw, setting):
        return greedy(state["q"][setting.step, at], 0.0)

    def observe(self, state, step, setting):
        return {}


@pytest.mark.filterwarnings("ignore:XLA cannot compile this as one kernel")
def test_a_users_posterior_draws_differ_by_seed():
    taken = actions(Agent(Posterior()), line(4), 8, episodes=5, horizon=6)
    assert len({one.tobytes() for one in taken}) == 8
