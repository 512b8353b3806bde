"""Settings as plain JSON values, with users' own code as digests.

JAX bakes the globals that a part reads into its compiled program. So a digest covers those too: after a change, the
part is compiled anew, and is another experiment to a store.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import math
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxlrl.agents.parts import is_part

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_WRITES = ("COPY", "STORE_SUBSCR", "STORE_ATTR", "append", "extend", "update", "add")
_LISTED = 100_000  # Larger arrays appear as digests.


def digest(*values: Any) -> str:
    """Returns a short hash of arrays and of values with a stable `repr`."""
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(value.tobytes() + repr(value.shape).encode() if hasattr(value, "shape") else repr(value).encode())
    return hashed.hexdigest()[:16]


def code_of(cls: type, seen: tuple[Any, ...] = ()) -> str:
    """Returns a digest of the methods and constants that users' classes give `cls`; empty for the library's own."""
    own = [base for base in cls.__mro__ if not _is_library(base)]
    fields = getattr(cls, "__dataclass_fields__", {})
    members = [
        (name, plain(getattr(value, "fget", None) or getattr(value, "__func__", value), (*seen, cls)))
        for base in own
        for name, value in sorted(vars(base).items())
        if name not in fields and (not name.startswith("__") or name in ("__post_init__", "__call__"))
    ]
    return digest(*members) if own else ""


def plain(value: Any, seen: tuple[Any, ...] = ()) -> Any:
    """Returns `value` as JSON. What cannot be described appears as the name of its type."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return plain(value.tolist()) if value.size <= _LISTED else digest(np.asarray(value))
    if isinstance(value, int | float | str | None):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if any(value is outer for outer in seen):
        return "itself"
    seen = (*seen, value)
    if isinstance(value, tuple | list):
        return [plain(item, seen) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item, seen) for key, item in value.items()}
    if isinstance(value, functools.partial):
        return plain([value.func, value.args, value.keywords], seen)
    if callable(value) and inspect.isfunction(function := inspect.unwrap(value)):
        return {"function": function.__name__} | ({} if _is_library(function) else {"code": _code(function, seen)})
    if inspect.isclass(value):
        return {"class": value.__name__, "code": code_of(value, seen)}
    if dataclasses.is_dataclass(value):
        fields = {field.name: plain(getattr(value, field.name), seen) for field in dataclasses.fields(value)}
        code = code_of(type(value), seen) if is_part(value) else ""
        return {"class": type(value).__name__, **fields} | ({"code": code} if code else {})
    if isinstance(value, types.SimpleNamespace) or type(value).__name__ == "Namespace" or not _is_library(type(value)):
        return plain(getattr(value, "__dict__", {}), seen)
    return type(value).__name__


def _is_library(thing: Any) -> bool:
    file = getattr(inspect.getmodule(thing), "__file__", None) or ""
    installed = file.startswith((sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")))
    return installed or (thing.__module__ or "").partition(".")[0] in ("jaxlrl", "builtins", "jaxlib")


def _code(function: Any, seen: tuple[Any, ...]) -> str:
    """Hashes a function's bytecode and defaults, and what it reads from outside."""
    blocks, parts = [function.__code__], [plain([function.__defaults__, function.__kwdefaults__], seen)]
    for block in blocks:
        blocks += [const for const in block.co_consts if isinstance(const, types.CodeType)]
        constants = (c for c in block.co_consts if not isinstance(c, types.CodeType))
        parts += [
            block.co_code,
            block.co_names,
            [sorted(map(repr, c)) if type(c) is frozenset else c for c in constants],
        ]
    uses = {use for block in blocks for use in _uses(block)}
    outside = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    names = {name for name, _ in uses if name in outside and (name, True) not in uses}
    return digest(*parts, *((name, plain(outside[name], seen)) for name in sorted(names)))


def _uses(block: types.CodeType) -> Iterator[tuple[str, bool]]:
    """Yields each outer name, and whether the code writes to it. A log or a counter of calls is no setting."""
    steps = list(dis.get_instructions(block))
    for i, step in enumerate(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            yield step.argval, True
        elif step.opname in _LOADS:
            after = steps[i + 1 : i + 3]
            yield step.argval, after[0].argval in _WRITES or any(later.opname in _WRITES for later in after)
