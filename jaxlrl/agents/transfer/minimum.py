"""The minimum of several rules, and the defaults of a rule's optional methods."""

import functools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp

from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Experience, Giving, Refining
from jaxlrl.agents.setting import OCCASIONS, Setting
from jaxlrl.arrays import Flag, Scalar, Table

Each = tuple[Any, ...]
"""One thing for each rule."""


@part
class Minimum:
    """The elementwise minimum of the bounds of `rules`, a list. It is an upper bound if each of them is."""

    rules: Each

    def __post_init__(self) -> None:
        if not isinstance(self.rules, tuple | list) or not self.rules:
            raise TypeError(f"Minimum takes a list of transfer rules, got {self.rules!r}")
        flat = [inner for rule in self.rules for inner in (rule.rules if isinstance(rule, Minimum) else [rule])]
        if sum(isinstance(rule, Giving) for rule in flat) > 1:
            raise TypeError("only one of the rules in a Minimum may hand over more than a table")
        checked(self, rules=tuple(flat))

    @property
    def any_refines(self) -> bool:
        return any(isinstance(rule, Refining) for rule in self.rules)

    @property
    def any_withdraws(self) -> bool:
        return any(map(_withdraws, self.rules))

    def init(self, setting: Setting) -> Each:
        return tuple(rule.init(told) for rule, _, told in self._each(self.rules, setting))

    def bound(self, memory: Each, setting: Setting) -> Table:
        return functools.reduce(jnp.minimum, (rule.bound(*rest) for rule, *rest in self._each(memory, setting)))

    def firm_bound(self, memory: Each, setting: Setting) -> Table:
        """Returns the bound of the rules that never withdraw theirs."""
        bounds = (rule.bound(*rest) for rule, *rest in self._each(memory, setting) if not _withdraws(rule))
        return functools.reduce(jnp.minimum, bounds, setting.table(setting.v_max))

    def hand_over(self, memory: Each, setting: Setting) -> Any:
        gifts = (rule.hand_over(*rest) for rule, *rest in self._each(memory, setting) if isinstance(rule, Giving))
        return next(gifts, None)

    def remember(self, memory: Each, experience: Experience, setting: Setting) -> Each:
        return tuple(rule.remember(kept, experience, told) for rule, kept, told in self._each(memory, setting))

    def begin(self, memory: Each, setting: Setting) -> Each:
        each = self._each(memory, setting)
        return tuple(rule.begin(kept, told) if hasattr(rule, "begin") else None for rule, kept, told in each)

    def active(self, memory: Each, experience: Experience, setting: Setting) -> Flag:
        flags = (
            rule.active(kept, experience, told) if hasattr(rule, "active") else isinstance(rule, Refining)
            for rule, kept, told in self._each(memory, setting)
        )
        return functools.reduce(jnp.logical_or, flags, jnp.bool_(False))

    def refine(
        self, memory: Each, scratch: Each, experience: Experience, setting: Setting, withdrawing: bool = False
    ) -> tuple[Each, Table]:
        """Asks the rules that never withdraw a bound, or those that do."""
        used = list(scratch)
        for i, (rule, kept, told) in enumerate(self._each(memory, setting)):
            if isinstance(rule, Refining) and _withdraws(rule) == withdrawing:
                used[i], bound = rule.refine(kept, used[i], experience, told)
                experience = experience._replace(bound=jnp.minimum(experience.bound, bound))
        return tuple(used), experience.bound

    def diagnose(self, memory: Each, experience: Experience, setting: Setting) -> dict[str, Scalar]:
        """A measure whose name an earlier rule has used gets its rule's number, as in `bound_use_2`."""
        found: dict[str, Scalar] = {}
        for number, (rule, kept, told) in enumerate(self._each(memory, setting), 1):
            own = rule.diagnose(kept, experience, told) if hasattr(rule, "diagnose") else {}
            found |= {f"{name}_{number}" if name in found else name: value for name, value in own.items()}
        return found

    def _each(self, memory: Each, setting: Setting) -> Iterator[tuple[Any, Any, Setting]]:
        """Yields each rule, its memory, and a setting with a key of its own."""
        for i, (rule, kept) in enumerate(zip(self.rules, memory, strict=True)):
            yield rule, kept, setting.replace(occasion=setting.occasion + OCCASIONS * i) if i else setting


def _withdraws(rule: Any) -> bool:
    return bool(getattr(rule, "withdraws", False))
