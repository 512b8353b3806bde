"""Settings as pytrees: the `part` decorator, and ways to read and change the settings inside nested parts."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

from jaxlrl.identity import traced_anew

Part = TypeVar("Part")


def static(default: Any) -> Any:
    """Declares a setting that fixes a size or a branch. It stays a Python value, and each value compiles anew."""
    return dataclasses.field(default=default, metadata={"static": True})


def derived(default: Any) -> Any:
    """Declares a static field that is no setting, but follows from the settings when an agent is prepared."""
    return dataclasses.field(default=default, kw_only=True, repr=False, metadata={"static": True, "derived": True})


@dataclass_transform(frozen_default=True)
def part(cls: type[Part]) -> type[Part]:
    """Makes a class a frozen dataclass and a pytree.

    Numbers and arrays are traced, so parts that differ only in them share one compilation. Text, booleans, sets,
    functions and fields declared with `static` are not. `__post_init__` runs on users' values only.
    """
    if "__repr__" not in vars(cls):
        cls.__repr__ = _repr  # type: ignore[method-assign, assignment]
    cls.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
    if not _is_ours(cls):
        cls.__getattribute__ = _with_methods_traced_anew  # type: ignore[method-assign, assignment]
    cls = dataclasses.dataclass(frozen=True, eq=False)(cls)
    _register(cls)  # type: ignore[arg-type]
    return cls


def _with_methods_traced_anew(self: Any, name: str) -> Any:
    """A user's method may call a jitted function, whose old trace would hold the values that it read then."""
    value = object.__getattribute__(self, name)
    method = inspect.isroutine(value) and not name.startswith("__") and name not in vars(self)
    return traced_anew(value) if method else value


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("jaxlrl.")


def _reduce(self: Any) -> tuple[Any, ...]:
    return _restore, (type(self),), {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def _restore(cls: type) -> Any:
    """A class from a notebook reaches a cluster's worker as a copy, which JAX there has not met."""
    self: Any = object.__new__(cls)
    _register(cls)
    return self


@functools.cache
def _register(cls: type) -> None:
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]

    def flatten(self: Any) -> tuple[list[Any], Any]:
        fixed = {f.name: getattr(self, f.name) for f in fields if _is_static(f, getattr(self, f.name))}
        traced = tuple(f.name for f in fields if f.name not in fixed)
        return [getattr(self, name) for name in traced], (traced, tuple(fixed.items()))

    def unflatten(aux: Any, children: Any) -> Any:
        self: Any = object.__new__(cls)
        vars(self).update(zip(aux[0], children, strict=True), **dict(aux[1]))
        return self

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)


def checked(self: Any, **values: Any) -> None:
    """Stores checked values on a frozen part, from its `__post_init__`."""
    vars(self).update(values)


def is_part(value: Any) -> bool:
    """Tells whether `value` is an instance of a class made with `part`."""
    return dataclasses.is_dataclass(value) and not jax.tree_util.all_leaves([value])


def walk(value: Any) -> Iterator[Any]:
    """Yields `value` and every part inside it."""
    if is_part(value):
        yield value
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    if isinstance(value, tuple):
        for item in value:
            yield from walk(item)


def is_built_in(value: Any) -> bool:
    """Tells whether all parts in `value` are the library's own, so that it reads nothing of a user's."""
    return all(_is_ours(type(inner)) for inner in walk(value))


def rebuild(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns `value` with `change` applied to every part inside it, innermost first."""
    if is_part(value):
        inner = {field.name: rebuild(getattr(value, field.name), change) for field in dataclasses.fields(value)}
        return change(dataclasses.replace(value, **inner))
    return tuple(rebuild(item, change) for item in value) if type(value) is tuple else value


def _is_static(field: dataclasses.Field[Any], value: Any) -> bool:
    function = callable(value) and jax.tree_util.all_leaves([value])
    return field.metadata.get("static", False) or isinstance(value, str | bool | set | frozenset) or function


def _repr(self: Any) -> str:
    def show(value: Any) -> str:
        return f"<table {value.shape}>" if isinstance(value, np.ndarray | jax.Array) and value.ndim else repr(value)

    values = ((field.name, getattr(self, field.name)) for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__name__}({', '.join(f'{name}={show(v)}' for name, v in values if v is not None)})"
