"""One run within one task, as pure functions. The drivers decide only in which order to call them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlrl.agents.changes import Put, apply, fitted
from jaxlrl.agents.learning import AgentState, Event, Learning
from jaxlrl.agents.protocol import Step
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Flag, Index
from jaxlrl.compilation import call
from jaxlrl.engine import records
from jaxlrl.engine.draws import Draws, first_start
from jaxlrl.engine.jobs import Job, Schedule
from jaxlrl.engine.score import Score
from jaxlrl.engine.world import Optimum, World


class Clock(NamedTuple):
    """Where a run stands."""

    time: Index
    """Steps so far in this task."""
    episode: Index
    step: Index
    at: Index
    """The state in which the agent acts next."""
    score: Score
    event: Event
    pending: Flag
    """Whether the agent has stopped, to handle `event` or to plan."""


class RunState(NamedTuple):
    """A run within a task. Records that were not asked for are None."""

    agent: AgentState
    clock: Clock
    returns: Float[Array, "episodes 2"]
    trajectory: records.Records | None = None
    updates: records.Updates | None = None


@dataclasses.dataclass(frozen=True)
class Rollout:
    """What stays fixed while a run is in its task number `task`."""

    schedule: Schedule
    world: World
    job: Job
    task: Index
    memory: Any = None
    unfused: Callable[..., Any] = call
    """How to call the simulator."""

    @functools.cached_property
    def index(self) -> Index:
        """The task's place in the world."""
        return self.job.order[self.task]

    def learning(self, clock: Clock | None = None) -> Learning:
        """Returns the agent's functions, at the given moment or at the start of the task."""
        job, schedule, (_, states, actions, _) = self.job, self.schedule, self.world.thresholds.shape
        numbers = self.task.astype(jnp.int32), job.gamma, job.r_min, job.r_max, job.agent.v_max, job.agent.n_known
        allowed = None if self.world.allowed is None else self.world.allowed[self.index]
        zero = jnp.uint32(0)
        now = (job.skipped, zero, zero) if clock is None else (clock.episode, clock.step, clock.time)
        sizes = schedule.horizon, schedule.episodes, schedule.restart, schedule.continuing
        told: Any = (*numbers, self.world.support, allowed, *sizes, *now, None, None, job.seed)
        return Learning(job.agent, self.memory, Setting(states, actions, schedule.num_tasks, *told))

    def first_memory(self) -> Any:
        return self.learning().first_memory()

    def begin(self) -> RunState:
        """Starts the task, stopped at an empty event, so that the agent can refine and plan before its first step."""
        schedule, learning, dtype = self.schedule, self.learning(), self.job.gamma.dtype
        keep_model = schedule.diagnostics or schedule.trajectory
        agent = learning.begin(learning.blank(keep_model=keep_model, has_terminal=self.world.terminal is not None))
        zero, no = jnp.uint32(0), jnp.bool_(False)
        start = self.world.first_state(self.index, first_start(self.job.seed, self.task))
        event, score = Event(zero, zero, zero, no, no), Score.empty(schedule.horizon, dtype)
        return RunState(
            agent,
            Clock(zero, self.job.skipped, zero, start, score, event, jnp.bool_(self.has_events)),
            jnp.zeros((schedule.episodes, 2), dtype),
            records.empty_trajectory(schedule.episodes, schedule.horizon, dtype) if schedule.trajectory else None,
            records.Updates.empty(learning, agent) if schedule.diagnostics else None,
        )

    @property
    def has_events(self) -> bool:
        """Whether the agent ever stops."""
        can, schedule = self.job.agent.abilities, self.schedule
        return can.needs_model or can.plans or can.begins_episodes or schedule.diagnostics or schedule.trajectory

    def draws(self, clock: Clock, count: int) -> Draws:
        """Returns the draws of the next `count` steps. In bulk they cost a tenth as much as one by one."""
        times, world = clock.time + jnp.arange(count, dtype=jnp.uint32), self.world
        wanted = world.start.ndim > 1, world.allowed is not None, world.noise is not None
        return Draws.of(self.job.seed, self.task, times, *wanted)

    def playing(self, clock: Clock) -> Flag:
        """Tells whether the task has steps left, and the agent has not stopped."""
        return (clock.episode < self.schedule.episodes) & ~clock.pending

    def unfinished(self, run: RunState) -> Flag:
        return (run.clock.episode < self.schedule.episodes) | run.clock.pending | self.unsettled(run)

    def step(self, run: RunState, draws: Draws, forced: Index | None = None) -> tuple[Any, Clock]:
        """Takes one step, with the `forced` action unless that is negative. The tables' changes wait for `apply`."""
        clock, schedule, world, learning = run.clock, self.schedule, self.world, self.learning(run.clock)
        action = learning.act(run.agent, clock.at, draws.action)
        action = jnp.asarray(action if forced is None else jnp.where(forced < 0, action, forced)).astype(jnp.uint32)
        action, slot, arrival, reward, terminal = self.unfused(World.move, world, self.index, clock.at, action, draws)
        over = (clock.step + 1 == schedule.horizon) | (terminal & (not schedule.restart))
        starts_anew = terminal | (over & (not schedule.continuing))
        goes_on_in = jnp.where(starts_anew, world.first_state(self.index, draws.start), arrival)
        step = Step(clock.at, action, reward, arrival, terminal, clock.time + 1, over, None, goes_on_in)
        learned, event = learning.observe(run.agent, step, slot)

        score = clock.score.plus(reward, clock.step, self.job)
        earned = Put((clock.episode,), jnp.stack([score.discounted_return, score.reward]))
        taken = records.trajectory_entry(step, clock.episode, clock.step) if schedule.trajectory else None
        changes = fitted(run, (None, None, earned, taken, None), None)._replace(agent=learned)
        stops = event.new_pair | event.new_terminal | (over & self.job.agent.abilities.begins_episodes)
        in_episode = jnp.where(over, 0, clock.step + 1)
        clock = Clock(step.time, clock.episode + over, in_episode, goes_on_in, score.cleared(over), event, stops)
        if self.job.agent.abilities.plans:
            agent = run.agent._replace(learner=apply(run.agent.learner, learned.learner))
            clock = clock._replace(pending=stops | self.unsettled(run._replace(agent=agent, clock=clock)))
        return changes, clock

    def learn(self, run: RunState) -> RunState:
        """Adds the pending event to the model."""
        learning = self.learning(run.clock)
        run = run._replace(agent=learning.learn(run.agent, _pending(run.clock), run.clock.pending))
        if run.updates is None:
            return run
        return run._replace(updates=run.updates.plus(learning, run.agent, _model_has_grown(run.clock)))

    def must_refine(self, run: RunState) -> Flag:
        return _model_has_grown(run.clock) & self.learning(run.clock).can_refine(run.agent)

    def refine(self, run: RunState) -> RunState:
        """Has the transfer rule change the bound, from the values of the previous solve."""
        return run._replace(agent=self.learning(run.clock).refine(run.agent))

    def replan(self, run: RunState) -> RunState:
        """Lets the learner back up what changed, and prepare for a new episode. The event is then over."""
        (agent, clock, *_), can, learning = run, self.job.agent.abilities, self.learning(run.clock)
        if can.replans:
            agent = learning.replan(agent, _pending(clock))
        if can.begins_episodes:
            agent = learning.begin_episode(
                agent, clock.pending & (clock.step == 0) & (clock.episode < self.schedule.episodes)
            )
        return run._replace(agent=agent, clock=clock._replace(pending=jnp.bool_(False)))

    def unsettled(self, run: RunState) -> Flag:
        return ~self.learning(run.clock).settled(run.agent)

    def sweep(self, run: RunState, live: Flag | bool = True) -> RunState:
        return run._replace(agent=self.learning(run.clock).sweep(run.agent, live))

    def end(self, run: RunState) -> tuple[Any, records.Records]:
        """Returns the memory for the next task, and this task's records."""
        learning, world = self.learning(run.clock), self.world
        experience = learning.final_experience(run.agent)
        found = records.binned_returns(run.returns, self.schedule.bin_size) | records.checksums(experience)
        found["sound"] = ~(jnp.isnan(experience.q) | jnp.isnan(experience.bound)).any()
        found["settled"] = ~learning.stuck(run.agent)
        found |= (run.trajectory or {}) | (run.updates.values if run.updates else {})
        if world.optimum is not None:
            optimum = Optimum._make(table[self.index] for table in world.optimum)
            experience = experience._replace(optimal_q=optimum.q + optimum.given_rounding)
            if self.schedule.audit:
                ends = jnp.bool_(False) if world.terminal is None else world.terminal[self.index, :, None]
                found |= records.audit(learning, run.agent, optimum, ends)
        return learning.remember(experience), found


def _pending(clock: Clock) -> Event:
    event = clock.event
    return event._replace(new_pair=event.new_pair & clock.pending, new_terminal=event.new_terminal & clock.pending)


def _model_has_grown(clock: Clock) -> Flag:
    """The start of a task counts too."""
    return clock.pending & (clock.event.new_pair | clock.event.new_terminal | (clock.time == 0))
