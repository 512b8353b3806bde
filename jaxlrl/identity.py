"""A program's identity: a digest of what JAX traces, constants included, and so of all that the code read."""

import contextlib
import functools
import hashlib
import uuid
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxlrl.arguments import is_traced

UNKNOWN = "unknown-"
"""Begins the digest of a program that calls back into Python. No trace shows what it does, so it equals no other."""

# JAX reuses the trace of a jitted function or a loop's body only under the value of this that it was made under.
_occasion = jax.make_user_context("")


def traced_anew(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` such that no earlier trace is reused while it is traced, so all that it calls really runs."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        with _occasion(uuid.uuid4().hex) if is_traced(args, keywords) else contextlib.nullcontext():
            return function(*args, **keywords)

    return call


def digest(*values: Any) -> str:
    """Returns a short hash of arrays and of values with a stable `repr`."""
    hashed = hashlib.sha256()
    for value in values:
        if jax.dtypes.issubdtype(getattr(value, "dtype", np.int32), jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if hasattr(value, "__array__"):
            hashed.update(np.asarray(value).tobytes() + repr(np.shape(value)).encode())
        else:
            hashed.update(repr(value).encode())
    return hashed.hexdigest()[:16]


def of_program(function: Callable[..., Any], args: Any) -> str:
    """Traces `function(*args)` and returns its digest. Under one version of JAX, it is the same in every process."""
    return of_trace(jax.make_jaxpr(lambda *args: function(*args))(*args))


def of_trace(traced: Any) -> str:
    """Returns the digest of a jaxpr with its constants."""
    reader = _Reader()
    found = reader.value(traced)
    return UNKNOWN + uuid.uuid4().hex if reader.calls_back else found


class _Reader:
    """JAX's own printout leaves out constant tables and shows addresses, so this reads the program itself."""

    def __init__(self) -> None:
        self.seen: dict[int, str] = {}
        self.calls_back = False

    def value(self, value: Any) -> str:
        if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            if id(value) not in self.seen:
                self.seen[id(value)] = self.program(getattr(value, "jaxpr", value), getattr(value, "consts", ()))
            return self.seen[id(value)]
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.value, value))})"
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self.value, value)))
        if isinstance(value, np.ndarray | jax.Array):
            return digest(value)
        # What is left of functions are rules for derivatives, which no run uses.
        return "" if " at 0x" in (text := repr(value)) else text

    def program(self, jaxpr: Any, consts: Any) -> str:
        numbers: dict[Any, int] = {}

        def names(atoms: Any) -> list[Any]:
            return [(digest(x.val, str(x.aval)) if isinstance(x, core.Literal) else numbers[x]) for x in atoms]

        def new(variables: Any) -> list[Any]:
            for x in variables:
                numbers[x] = len(numbers)
            return [(getattr(x.aval, "shape", None), getattr(x.aval, "dtype", None)) for x in variables]

        lines: list[Any] = [digest(*consts), new([*jaxpr.constvars, *jaxpr.invars])]
        for step in jaxpr.eqns:
            self.calls_back |= step.primitive.name in ("pure_callback", "io_callback")
            settings = [(name, self.value(value)) for name, value in sorted(step.params.items()) if name != "name"]
            lines.append((step.primitive.name, settings, names(step.invars), new(step.outvars)))
        return digest(lines, names(jaxpr.outvars))
