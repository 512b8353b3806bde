"""One run within one task, as pure functions. The drivers decide only in which order to call them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlrl.agents.agent import Agent, Event, Mind
from jaxlrl.agents.protocol import Put, Setting, State, Step, apply, fitted, greedy
from jaxlrl.arguments import Array
from jaxlrl.dp import sums
from jaxlrl.dp.compilation import call
from jaxlrl.engine import draws, records
from jaxlrl.engine.draws import Stream
from jaxlrl.engine.world import Optimum, World


class Plan(NamedTuple):
    """The sizes of a lifetime, and what to record. Each plan compiles anew."""

    num_tasks: int
    episodes: int
    horizon: int
    bin_size: int = 1
    restart: bool = False
    diagnostics: bool = False
    audit: bool = False
    trajectory: bool = False
    code: str = ""
    """The digest of the program as it is now, so that a change to what a user's part reads compiles anew."""


class Job(NamedTuple):
    """The numbers that set one run apart from the others in its batch."""

    agent: Agent
    seed: Array
    order: Array
    """[tasks] indices into the world."""
    gamma: Array
    log_gamma: Array
    """Powers of a rounded gamma would drift over a long episode."""
    r_min: Array
    r_max: Array
    skipped: Array
    """Episodes left out at the start of each task, so that the same program can make a short trial run."""


class Score(NamedTuple):
    """What an episode has earned so far. Only a long episode keeps what rounding took from its sums."""

    discount: Array | None
    discounted_return: Array
    reward: Array
    return_lost: Array | None
    reward_lost: Array | None


class Clock(NamedTuple):
    """Where a run stands."""

    taken: Array
    """Steps so far in this task."""
    episode: Array
    step: Array
    state: Array
    score: Score
    event: Event
    pending: Array
    """Whether `event` is yet to be handled."""


class Luck(NamedTuple):
    """The draws of a step: for the learner, the transition, the next start, and in place of a forbidden action."""

    action: Array
    move: Array
    start: Array | None
    allowed: Array | None


class Run(NamedTuple):
    """A run within a task. `tables` holds the agent's state as "mind", and the records beside it."""

    tables: State
    clock: Clock


@dataclasses.dataclass(frozen=True)
class Life:
    """What stays fixed while a run is in its task number `task`."""

    plan: Plan
    world: World
    job: Job
    task: Array
    memory: Any = None
    apart: Callable[..., Any] = call
    """How to call the simulator."""

    @functools.cached_property
    def mind(self) -> Mind:
        job, agent, (_, states, actions, _) = self.job, self.job.agent, self.world.thresholds.shape
        numbers = self.task.astype(jnp.int32), job.gamma, job.r_min, job.r_max, agent.v_max, agent.n_known
        allowed = None if self.world.allowed is None else self.world.allowed[self.index]
        setting = Setting(states, actions, self.plan.num_tasks, *numbers, self.world.support, allowed)
        return Mind(agent, self.memory, setting)

    @property
    def index(self) -> Array:
        """The task's place in the world."""
        return self.job.order[self.task]

    def first_memory(self) -> Any:
        return jax.tree.map(jnp.asarray, self.job.agent.transfer.init(self.mind.setting))

    def begin(self) -> Run:
        """Starts the task, with an empty event pending so that a rule can refine its bound before the first step."""
        keep_model = self.plan.diagnostics or self.plan.trajectory
        mind = self.mind.begin(keep_model=keep_model, has_terminal=self.world.terminal is not None)
        zero, no, nothing = jnp.uint32(0), jnp.bool_(False), jnp.zeros_like(self.job.gamma)
        tables = {"mind": mind, "returns": jnp.zeros((self.plan.episodes, 2), nothing.dtype)}
        if self.plan.trajectory:
            tables["trajectory"] = records.empty_trajectory(self.plan.episodes, self.plan.horizon, nothing.dtype)
        if self.plan.diagnostics:
            tables["updates"] = records.empty_updates(self.mind, mind)
        start = self.world.first_state(self.index, draws.words(self.job.seed, self.task, zero, Stream.FIRST_START)[0])
        event, pending = Event(zero, zero, zero, no, no), jnp.bool_("tally" in mind)
        short = self.plan.horizon <= sums.FEW_TERMS
        score = Score(nothing + 1, nothing, nothing, None, None) if short else Score(None, *[nothing] * 4)
        return Run(tables, Clock(zero, self.job.skipped, zero, start, score, event, pending))

    def luck(self, clock: Clock, count: int) -> Luck:
        """Returns the draws of the next `count` steps. In bulk they cost a tenth as much as one by one."""
        key = self.job.seed, self.task, clock.taken + jnp.arange(count, dtype=jnp.uint32)
        for_action, for_move = draws.words(*key, Stream.STEP)
        for_start = draws.words(*key, Stream.RESTART)[0] if self.world.start.ndim > 1 else None
        instead = None if self.world.allowed is None else draws.uniform(draws.words(*key, Stream.ALLOWED)[0])
        return Luck(draws.uniform(for_action), for_move, for_start, instead)

    def playing(self, clock: Clock) -> Array:
        """Tells whether the task has steps left, and no event waits."""
        return (clock.episode < self.plan.episodes) & ~clock.pending

    def unfinished(self, run: Run) -> Array:
        return (run.clock.episode < self.plan.episodes) | run.clock.pending | ~self.settled(run)

    def step(self, run: Run, luck: Luck, forced: Array | None = None) -> tuple[State, Clock]:
        """Takes one step, with the `forced` action unless that is negative. The tables' changes wait for `commit`."""
        clock, mind = run.clock, run.tables["mind"]
        action = self.job.agent.learner.act(mind["learner"], clock.state, luck.action)
        action = jnp.asarray(action if forced is None else jnp.where(forced < 0, action, forced)).astype(jnp.uint32)
        if self.world.allowed is not None:
            action = self.apart(_allowed_action, self.world.allowed, self.index, clock.state, action, luck.allowed)
        slot, arrival, reward, terminal = self.apart(World.move, self.world, self.index, clock.state, action, luck.move)
        step = Step(clock.state, action, reward, arrival, terminal, clock.taken + 1)
        learned, event = self.mind.observe(mind, step, slot)

        score = self._scored(clock, reward)
        changes = {
            "mind": learned,
            "returns": Put((clock.episode,), jnp.stack([score.discounted_return, score.reward])),
        }
        if self.plan.trajectory:
            changes["trajectory"] = records.trajectory_entry(step, clock.episode, clock.step)
        over = (clock.step + 1 == self.plan.horizon) | (terminal & (not self.plan.restart))
        return fitted(run.tables, changes), Clock(
            step.time,
            clock.episode + over,
            jnp.where(over, 0, clock.step + 1),
            jnp.where(over | terminal, self.world.first_state(self.index, luck.start), arrival),
            Score(
                None if score.discount is None else jnp.where(over, 1, score.discount), *sums.cleared(over, *score[1:])
            ),
            event,
            event.new_pair | event.new_terminal,
        )

    def commit(self, run: Run, changes: State, live: Array = True) -> Run:
        return Run(apply(run.tables, changes, live), run.clock)

    def learn(self, run: Run) -> Run:
        """The first part of handling an event: the model grows."""
        mind = self.mind.learn(run.tables["mind"], self._event(run.clock))
        run = self._with_mind(run, mind)
        if not self.plan.diagnostics:
            return run
        entry = records.update_entry(self.mind, mind, run.tables["updates"], run.clock.taken)
        return self.commit(run, {"updates": entry}, run.clock.pending)

    def must_refine(self, run: Run) -> Array:
        return run.clock.pending & self.mind.can_refine(run.tables["mind"])

    def refine(self, run: Run) -> Run:
        """The second part: the transfer rule lowers the bound, from the values of the previous solve."""
        return self._with_mind(run, self.mind.refine(run.tables["mind"]))

    def replan(self, run: Run) -> Run:
        """The last part: a planner backs up what changed. It then sweeps until it is settled."""
        if self.job.agent.plans:
            run = self._with_mind(run, self.mind.replan(run.tables["mind"], self._event(run.clock)))
        return Run(run.tables, run.clock._replace(pending=jnp.bool_(False)))

    def settled(self, run: Run) -> Array:
        return self.mind.settled(run.tables["mind"])

    def sweep(self, run: Run, live: Array) -> Run:
        return self._with_mind(run, self.mind.sweep(run.tables["mind"], live))

    def end(self, run: Run) -> tuple[Any, State]:
        """Returns the memory for the next task, and this task's records."""
        experience = self.mind.final_experience(run.tables["mind"])
        found = records.binned_returns(run.tables["returns"], self.plan.bin_size)
        found |= records.checksums(experience)
        found["sound"] = ~jnp.isnan(experience.q).any()
        if self.plan.trajectory:
            found |= run.tables["trajectory"]
        if self.plan.diagnostics:
            found |= records.updates(run.tables["updates"])
        if self.world.optimum is not None:
            optimum = Optimum(*(table[self.index] for table in self.world.optimum))
            experience = experience._replace(optimal_q=optimum.q + optimum.given_rounding)
            if self.plan.audit:
                ends = jnp.bool_(False) if self.world.terminal is None else self.world.terminal[self.index, :, None]
                found |= records.audit(experience, optimum, ends, self.mind)
        return self.job.agent.transfer.remember(self.memory, experience, self.mind.setting), found

    def _scored(self, clock: Clock, reward: Array) -> Score:
        discount, total, plain, total_lost, plain_lost = clock.score
        weight = jnp.exp(clock.step * self.job.log_gamma) if discount is None else discount
        (total, total_lost), (plain, plain_lost) = (
            sums.add(total, total_lost, weight * reward),
            sums.add(plain, plain_lost, reward),
        )
        return Score(None if discount is None else discount * self.job.gamma, total, plain, total_lost, plain_lost)

    def _event(self, clock: Clock) -> Event:
        event = clock.event
        return event._replace(new_pair=event.new_pair & clock.pending, new_terminal=event.new_terminal & clock.pending)

    def _with_mind(self, run: Run, mind: State) -> Run:
        return Run(run.tables | {"mind": mind}, run.clock)


def _allowed_action(allowed: Array, task: Array, state: Array, action: Array, draw: Array) -> Array:
    """Returns `action` or, if a learner that knows nothing of forbidden actions chose one, a random allowed one."""
    row = allowed[task, state]
    return jnp.where(row[action], action, greedy(row.astype(jnp.int32), draw).astype(action.dtype))
