"""What the model-based rules share: a store of finished tasks, and a prior that may be estimated from them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlrl import arguments, theory
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Experience
from jaxlrl.agents.setting import Setting
from jaxlrl.agents.transfer.maxqinit import check_warmup, rarest, warmed_up
from jaxlrl.arrays import ByTask, Index, Scalar, Table
from jaxlrl.distances.bounds import prior
from jaxlrl.distances.equations import Limits, Scale, either_allows
from jaxlrl.dp.model import Model
from jaxlrl.planning import tolerance
from jaxlrl.sequences import TaskSequence

_SHARE = 2.0**-7


class Sources(NamedTuple):
    """The models and final tables of the first M tasks, behind a leading axis."""

    probability: Float[Array, "M K S A"]
    reward: ByTask
    known: Bool[Array, "M S A"]
    available: Bool[Array, "M S A"] | None
    q: ByTask

    @staticmethod
    def empty(capacity: int, setting: Setting) -> "Sources":
        table = jnp.zeros((max(capacity, 1), *setting.shape), setting.gamma.dtype)
        probability = jnp.zeros((len(table), setting.support.slots(setting.num_states), *setting.shape), table.dtype)
        return Sources(probability, table, table > 0, None if setting.available is None else table > 0, table)

    def add(self, experience: Experience, setting: Setting) -> "Sources":
        """Returns the store with the task that has just ended, if there is room."""
        model = experience.model
        new = Sources(model.probability, model.reward, model.known, model.available, experience.q)
        return jax.tree.map(lambda old, x: old.at[setting.finished].set(x, mode="drop"), self, new)

    def get(self, i: Index, setting: Setting) -> tuple[Model, Table]:
        """Returns the model and the Q of one task."""
        *tables, q = jax.tree.map(lambda table: table[i], self)
        return Model(setting.support, *tables), q


@part
class PriorRule:
    """The settings of a rule that rests on a prior distance between tasks.

    Args:
        d_max: the prior, a number or an [S, A] table.
        epsilon: the accuracy assumed of known pairs: of transitions in L1 norm, of rewards as a share of their range.
        tol: the largest error of a solve; by default under 1% of the values that it finds.
        online: also estimate the prior for each pair from finished tasks (Section 4.3), and use the smaller.
        p_min: for `online`, the least probability of any task; by default the pool's.
        delta: for `online`, the accepted chance that the estimate starts too early (Prop. 8).
        warmup_tasks: for `online`, how many tasks to finish first, in place of Prop. 8's number.
    """

    d_max: Any = math.inf
    epsilon: float = 0.01
    tol: float | None = None
    online: bool = False
    p_min: float | None = None
    delta: float = 0.1
    warmup_tasks: int | None = None
    needs_model: ClassVar[bool] = True
    needs_discount: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_warmup(self)
        checked(
            self,
            d_max=None if self.d_max is None else prior(self.d_max),
            epsilon=arguments.number("epsilon", self.epsilon, 0, ends="[)"),
            tol=tolerance(self.tol),
            online=arguments.flag("online", self.online),
        )

    def prepare(self, tasks: TaskSequence) -> Self:
        example = tasks.example
        d_max = prior(math.inf if self.d_max is None else self.d_max, (example.num_states, example.num_actions))
        warmup = None
        if self.online:
            if self.warmup_tasks == 1:
                raise ValueError("an online estimate compares tasks, so warmup_tasks must be at least 2")
            warmup = self.warmup_tasks or theory.estimate_tasks(min(rarest(self.p_min, tasks), 0.5), self.delta)
        return dataclasses.replace(self, d_max=d_max, p_min=None, warmup_tasks=warmup)

    @property
    def per_pair(self) -> bool:
        """Whether the prior is a table."""
        return self.online or np.ndim(self.d_max) > 0

    def scale(self, setting: Setting) -> Scale:
        return Scale(setting.gamma, self.epsilon, setting.r_min, setting.r_max)

    def limits(self, estimate: Table | None, setting: Setting) -> Limits:
        """Returns the prior in force, and the tolerance."""
        tol, share = (0.0, _SHARE) if self.tol is None else (self.tol, 0.0)
        return Limits(self.prior(estimate, setting), tol, share, setting.available)

    def prior(self, estimate: Any, setting: Setting) -> Scalar | Table:
        """Returns the prior in force: the given one, or the estimate once it has started and where it is smaller."""
        if not self.online:
            return jnp.asarray(self.d_max)
        return jnp.minimum(self.d_max, jnp.where(warmed_up(self, setting), estimate, jnp.inf))

    def raise_estimate(
        self, estimate: Any, sources: Sources, experience: Experience, setting: Setting, gap: Callable[..., Table]
    ) -> Table:
        """Returns the estimate after a task, given `gap(model, other, values of model)` for an ordered pair of tasks.

        A pair unknown in a warm-up task keeps its worst case. Later tasks explore less because they transfer, so they
        count only where both models are known; otherwise transfer would undo itself.
        """

        def compare(i: Index, estimate: Table) -> Table:
            source, q = sources.get(i, setting)
            both = gap(experience.model, source, experience.v), gap(source, experience.model, q.max(axis=1))
            counts = ~warmed_up(self, setting) | (source.known & experience.model.known)
            if (allowed := either_allows(source, experience.model)) is not None:
                counts &= allowed
            return jnp.where(counts, jnp.maximum(estimate, jnp.maximum(*both)), estimate)

        return jax.lax.fori_loop(0, setting.finished, compare, estimate)
