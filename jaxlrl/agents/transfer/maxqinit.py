"""MaxQInit, from *Policy and Value Transfer in Lifelong Reinforcement Learning*."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jaxlrl import arguments, theory
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Experience
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Flag, Table
from jaxlrl.sequences import TaskSequence


def rarest(p_min: float | None, tasks: TaskSequence) -> float:
    """Returns `p_min` or, without one, the least chance of any task that the pool can yield."""
    if p_min is not None:
        return p_min
    if tasks.pool is None:
        raise ValueError("fresh tasks have no least probability; give the agent p_min or warmup_tasks")
    return float(tasks.pool.probabilities[tasks.pool.probabilities > 0].min())


def check_warmup(rule: Any) -> None:
    """Checks the `p_min`, `delta` and `warmup_tasks` of a rule that waits for enough tasks."""
    checked(rule, delta=arguments.number("delta", rule.delta, 0, 1, "(]"))
    if rule.p_min is not None:
        checked(rule, p_min=arguments.number("p_min", rule.p_min, 1e-7, 1))
    if rule.warmup_tasks is not None:
        checked(rule, warmup_tasks=arguments.integer("warmup_tasks", rule.warmup_tasks))


def warmed_up(rule: Any, setting: Setting) -> Flag:
    """Tells whether a prepared rule has seen its `warmup_tasks`."""
    return setting.finished >= rule.warmup_tasks


@part
class MaxQInit:
    """The maximum of all finished tasks' final Q (Eq. 13), once enough are finished; Vmax before.

    The paper's threshold makes the next task one already seen with probability at least 1 - delta. It does not make
    every task seen; for that, pass `warmup_tasks=theory.maxqinit_tasks(p_min, delta, all_tasks=True)`.

    Args:
        p_min: the least probability of any task; by default the pool's.
        delta: the accepted chance that the next task is unseen.
        warmup_tasks: how many tasks to finish first, in place of the threshold.
    """

    p_min: float | None = None
    delta: float = 0.1
    warmup_tasks: int | None = None

    def __post_init__(self) -> None:
        check_warmup(self)

    def prepare(self, tasks: TaskSequence) -> Self:
        warmup = self.warmup_tasks or theory.maxqinit_tasks(rarest(self.p_min, tasks), self.delta)
        return dataclasses.replace(self, p_min=None, warmup_tasks=warmup)

    def init(self, setting: Setting) -> Table:
        return setting.table(-jnp.inf)

    def bound(self, memory: Table, setting: Setting) -> Table:
        return jnp.where(warmed_up(self, setting), memory, setting.v_max)

    def remember(self, memory: Table, experience: Experience, setting: Setting) -> Table:
        return jnp.maximum(memory, experience.q)


@part
class SeenMaximum(MaxQInit):
    """UO(M-hat, Q*) of the paper: MaxQInit over the true Q* of the finished tasks. It is an oracle."""

    needs_optimal_q: ClassVar[bool] = True

    def remember(self, memory: Table, experience: Experience, setting: Setting) -> Table:
        return jnp.maximum(memory, experience.optimal_q)
