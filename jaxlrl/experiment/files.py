"""Experiment files in TOML. Keys are the library's own keywords, whose checks they go through."""

import contextlib
import functools
import inspect
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxlrl import agents, arguments, envs
from jaxlrl.agents import named
from jaxlrl.envs.importers.maps import read_text
from jaxlrl.experiment.definition import Experiment, define, parse_seeds

_NOT_FAMILIES = ("grid", "from_", "to_")
_HOW = ("seeds", "out", "driver", "batch_size")


def read(path: Path) -> tuple[Experiment, dict[str, Any]]:
    """Returns a file's experiment, and its arguments for `execute`. Paths in it start from the file's folder."""
    text = read_text(path)
    with _within(str(path)):
        try:
            table = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            number = re.search(r"at line (\d+)", str(error))
            line = text.split("\n")[int(number[1]) - 1] if number else ""
            hint = 'text needs straight quotes, as do names like [agents."LRMax(0.1)"]'
            raise ValueError(f"not valid TOML: {error} {line!r:.80}; {hint}") from None
        own = [name for name in inspect.signature(define).parameters if name != "over"]
        _check_keys(table, [*own, "sweep", *_HOW], ["episodes", "horizon", "tasks", "agents"])
        how = {key: table.pop(key) for key in _HOW if key in table}
        parse_seeds(how.get("seeds", 1))
        if "out" in how:
            how["out"] = _path("out", how["out"], path.parent)
        made = {}
        for name, settings in _table("agents", table.pop("agents")).items():
            settings = _table(f"agents.{name}", settings)
            with _within(f"[agents.{name}]"):
                made[name] = _agent(settings)
        over = _grid(_table("sweep", table.pop("sweep", {})), made)
        settings = _table("tasks", table.pop("tasks"))
        with _within("[tasks]"):
            tasks = _tasks(settings, path.parent)
        return define(made, tasks, over=over, **table), how


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"{name} must be a table, headed [{name}], got {value!r:.60}")
    return dict(value)


def _path(name: str, value: Any, folder: Path) -> Path:
    if not isinstance(value, str) or not value.isprintable():
        raise TypeError(f"{name} must be a path in quotes, with forward slashes, got {value!r}")
    return folder / Path(value).expanduser()


def _check_keys(table: dict[str, Any], known: Iterable[str], required: Iterable[str]) -> None:
    known = list(known)
    for key in table:
        if key not in known and key in ("episodes", "horizon", "seeds", "num_tasks", "out"):
            raise ValueError(f"the key {key!r} belongs at the top of the file, above the first [table]")
        arguments.choice("key", key, known)
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"the key {missing[0]!r} is missing")


def _chosen(table: dict[str, Any], makers: dict[str, Any], extra: Iterable[str] = ()) -> Callable[..., Any]:
    """Returns the function that a table's `type` names, once the other keys are seen to fit it."""
    if "type" not in table:
        stray = [key for key in table if "'type'" in arguments.suggestion(key, ["type"])]
        fault = f"unknown key {stray[0]!r}; did you mean 'type'?" if stray else "the key 'type' is missing."
        raise ValueError(f"{fault} It is one of {', '.join(makers)}")
    maker = makers[arguments.choice("type", table.pop("type"), list(makers))]
    keys = [p for p in inspect.signature(maker).parameters.values() if p.kind != p.VAR_KEYWORD]
    _check_keys(table, [*(p.name for p in keys), *extra], [p.name for p in keys if p.default is p.empty])
    return functools.partial(maker, **table)


def _agent(table: dict[str, Any]) -> agents.Agent:
    if "transfer" in table:
        listed = table["transfer"] if isinstance(table["transfer"], list) else [table["transfer"]]
        table["transfer"] = _rule(listed)
    own = inspect.getmembers(named, lambda x: inspect.isfunction(x) and x.__module__ == named.__name__)
    return _chosen(table, {name: make for name, make in own if not name.startswith("_")}, ("n_known", "v_max", "tol"))()


def _rule(given: Any) -> Any:
    """Takes a rule's name, a table with its `type` and settings, or a list of those for their minimum."""
    if isinstance(given, list):
        return agents.transfer.Minimum(tuple(map(_rule, given)))
    return _part("transfer", given, agents.transfer)


def _part(role: str, given: Any, module: Any) -> Any:
    with _within(role):
        makers = {name: getattr(module, name) for name in module.__all__ if name != "Minimum"}
        return _chosen({"type": given} if isinstance(given, str) else _table(role, given), makers)()


def _grid(table: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Builds the swept rules and learners, also in the grids under the `names` of agents."""
    makers = {"transfer": _rule, "learner": lambda given: _part("learner", given, agents.learners)}
    for key, values in table.items():
        if key in names and isinstance(values, dict):
            table[key] = _grid(values, ())
        elif key in makers and isinstance(values, dict):
            table[key] = {label: makers[key](value) for label, value in values.items()}
        elif key in makers and isinstance(values, list):
            made = list(map(makers[key], values))
            plain = all(isinstance(value, str) for value in values)
            table[key] = dict(zip(values, made, strict=True)) if plain else made
    return table


def _tasks(table: dict[str, Any], folder: Path) -> Callable[..., Any]:
    @_with_keywords_of(envs.from_map)
    def from_map(path: str | None = None, text: Any = None, **keywords: Any) -> Any:
        if (path is None) == (text is None):
            raise ValueError("a map needs either the key 'path' or the key 'text', in quotes")
        _table("tasks.legend", keywords.get("legend", {}))
        return envs.from_map(_path("path", path, folder) if text is None else text, **keywords)

    @_with_keywords_of(envs.from_npz)
    def from_npz(path: str, **keywords: Any) -> Any:
        return envs.from_npz(_path("path", path, folder), **keywords)

    @_with_keywords_of(envs.from_gymnasium)
    def from_gymnasium(id: str, options: Any = None, **keywords: Any) -> Any:
        return envs.from_gymnasium(str(id), **keywords, **_table("tasks.options", options or {}))

    if table.get("pool_size") == "fresh":
        table["pool_size"] = None
    makers = {name: getattr(envs, name) for name in envs.__all__ if not name.startswith(_NOT_FAMILIES)}
    return _chosen(table, makers | {"map": from_map, "npz": from_npz, "gymnasium": from_gymnasium})


def _with_keywords_of(importer: Callable[..., Any]) -> Callable[[Any], Any]:
    """Shows the parameters of `importer`, after its first, in place of a function's `**keywords`."""

    def decorate(function: Any) -> Any:
        own, others = (list(inspect.signature(x).parameters.values()) for x in (function, importer))
        keys = (p.replace(kind=p.KEYWORD_ONLY) for p in own + others[1:] if p.kind != p.VAR_KEYWORD)
        function.__signature__ = inspect.Signature(list(keys))
        return function

    return decorate
