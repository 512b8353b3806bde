"""The minimum of several rules, and the defaults of a rule's optional methods."""

import functools
from typing import Any

import jax.numpy as jnp

from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Experience, Setting
from jaxlrl.arguments import Array


@part
class Minimum:
    """The elementwise minimum of the bounds of `rules`, a list. It is an upper bound if each of them is."""

    rules: tuple[Any, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.rules, tuple | list) or not self.rules:
            raise TypeError(f"Minimum takes a list of transfer rules, got {self.rules!r}")
        flat = [inner for rule in self.rules for inner in (rule.rules if isinstance(rule, Minimum) else [rule])]
        checked(self, rules=tuple(flat))

    def init(self, setting: Setting) -> tuple[Any, ...]:
        return tuple(rule.init(setting) for rule in self.rules)

    def bound(self, memory: tuple[Any, ...], setting: Setting) -> Array:
        return functools.reduce(jnp.minimum, (rule.bound(kept, setting) for rule, kept in self._each(memory)))

    def remember(self, memory: tuple[Any, ...], experience: Experience, setting: Setting) -> tuple[Any, ...]:
        return tuple(rule.remember(kept, experience, setting) for rule, kept in self._each(memory))

    def begin(self, memory: tuple[Any, ...], setting: Setting) -> tuple[Any, ...]:
        return tuple(rule.begin(kept, setting) if hasattr(rule, "begin") else None for rule, kept in self._each(memory))

    def active(self, memory: tuple[Any, ...], experience: Experience, setting: Setting) -> Array:
        flags = (
            rule.active(kept, experience, setting) if hasattr(rule, "active") else hasattr(rule, "refine")
            for rule, kept in self._each(memory)
        )
        return functools.reduce(jnp.logical_or, flags, jnp.bool_(False))

    def refine(
        self, memory: tuple[Any, ...], scratch: tuple[Any, ...], experience: Experience, setting: Setting
    ) -> tuple[tuple[Any, ...], Array]:
        used = list(scratch)
        for i, (rule, kept) in enumerate(self._each(memory)):
            if hasattr(rule, "refine"):
                used[i], bound = rule.refine(kept, used[i], experience, setting)
                experience = experience._replace(bound=jnp.minimum(experience.bound, bound))
        return tuple(used), experience.bound

    def diagnose(self, memory: tuple[Any, ...], experience: Experience, setting: Setting) -> dict[str, Array]:
        found = (r.diagnose(kept, experience, setting) for r, kept in self._each(memory) if hasattr(r, "diagnose"))
        return {name: value for values in found for name, value in values.items()}

    def _each(self, memory: tuple[Any, ...]) -> Any:
        return zip(self.rules, memory, strict=True)
