"""Admits an experiment to a folder only if its code computes what the stored code did.

Traced programs are compared where they can be. Elsewhere the answers of trial runs are, and for format 1, which
recorded neither, some stored runs are repeated.
"""

from collections.abc import Callable, Iterator, Sequence

from jaxlrl.agents.parts import is_built_in
from jaxlrl.dp.horizon import value_of_earning
from jaxlrl.engine import schema
from jaxlrl.execution import trial
from jaxlrl.execution.runner import Runner
from jaxlrl.experiment import description
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.description import Code
from jaxlrl.experiment.results import Block
from jaxlrl.identity import UNKNOWN, digest
from jaxlrl.storage import format1
from jaxlrl.storage.catalogue import Catalogue, Json, Merger, place

_REDRAWN_TASKS = 32
_CHANGED = "the code of {!r}, or a value that it reads, has changed"

Stored = Callable[[dict[str, int], int], list[Block]]
"""Given the numbers of some cases by key, returns their stored results for the first so many seeds."""


class Admission:
    """An experiment's place in a folder. `faults` says what stands against it."""

    def __init__(self, stored: Catalogue, experiment: Experiment, runner: Runner, results: Stored) -> None:
        self._experiment, self._runner, self._results = experiment, runner, results
        self._merger = Merger(stored, experiment)
        self.catalogue, self.faults = self._merger.catalogue, self._merger.faults
        if self.faults:
            return
        self._codes = runner.codes(experiment)
        known = {(name, place(case["labels"])): key for key, (name, case) in self.catalogue.cases.items()}
        found = [
            known.get((case.name, place(x))) for case, x in zip(experiment.cases, self._merger.labels, strict=True)
        ]
        self._held = {i: self._record(i, key) for i, key in enumerate(found) if key}
        self.keys = [key or self._new_key(i) for i, key in enumerate(found)]
        """Of each of the experiment's cases."""
        for check in (self._programs, self._new_cases, self._draws, self._answers):
            self.faults = self.faults or list(dict.fromkeys(check()))

    def complete(self) -> Catalogue:
        """Returns the catalogue with every case, its code and its answers."""
        for i, (key, case) in enumerate(zip(self.keys, self._experiment.cases, strict=True)):
            new: Json = {"labels": self._merger.labels[i], "codes": [], "answers": None}
            record = self.catalogue.agents[case.name]["cases"].setdefault(key, new)
            if (code := self._known_as(i)) not in record["codes"]:
                record["codes"].append(code)
        lacking = [i for i, key in enumerate(self.keys) if self._record(i, key)["answers"] is None]
        for i, answers in self._runner.answers(self._experiment, lacking).items():
            self._record(i, self.keys[i])["answers"] = answers
        return self.catalogue

    def _record(self, case: int, key: str) -> Json:
        return self.catalogue.agents[self._experiment.cases[case].name]["cases"][key]

    def _known_as(self, case: int) -> list[str]:
        code = self._codes[case]
        return list(code._replace(program=UNKNOWN) if code.program.startswith(UNKNOWN) else code)

    def _new_key(self, i: int) -> str:
        """All that decides the results goes in, so a file from elsewhere counts only if it holds the same case."""
        case = self._experiment.cases[i]
        tasks = self._merger.tasks[case.variant]
        return digest(case.name, sorted(place(self._merger.labels[i])), tasks, self.catalogue.lifetime, self._codes[i])

    def _programs(self) -> Iterator[str]:
        for i, record in self._held.items():
            name, code = self._experiment.cases[i].name, Code._make(self._known_as(i))
            olds = [old for old in map(Code._make, record["codes"]) if old.context == code.context]
            if olds and all(old.program != code.program for old in olds):
                yield _CHANGED.format(name)
            elif code not in olds and any(old.device == code.device for old in olds):
                yield f"the settings that {name!r} prepares from the tasks have changed"

    def _new_cases(self) -> Iterator[str]:
        """New values of an agent's settings join only if its code can be compared with that of the stored ones."""
        codes: dict[str, set[Code]] = {}
        for name, record in self.catalogue.cases.values():
            codes.setdefault(name, set()).update(Code._make(old)._replace(numbers="") for old in record["codes"])
        same_library = any(old.library == description.library() for olds in codes.values() for old in olds)
        remedy = "and this call has no stored case by which to compare the code; include one"
        if codes and not self._held and not same_library:
            yield f"another jaxlrl wrote it, {remedy}"
        held = {(self._experiment.cases[i].name, self._codes[i].context) for i in self._held}
        compared, lone = {name for name, _ in held}, []
        for i, case in enumerate(self._experiment.cases):
            if case.name in codes and (case.name, (code := self._codes[i]).context) not in held:
                programs = {old.program for old in codes[case.name] if old.context == code.context} - {UNKNOWN}
                if programs and code.program not in programs:
                    yield _CHANGED.format(case.name)
                compared |= {case.name} if programs else set()
                lone += [] if same_library and is_built_in(case.agent) else [case.name]
        yield from (f"it has {name!r} with other swept values, {remedy}" for name in lone if name not in compared)

    def _draws(self) -> Iterator[str]:
        """A sampler has no program to compare, so the tasks of some stored seeds are drawn again."""
        experiment, count = self._experiment, self._experiment.schedule.num_tasks
        for labels, tasks in zip(experiment.task_labels, experiment.variants, strict=True):
            if tasks.pool is None:
                keys = [
                    key for key, (_, case) in self.catalogue.cases.items() if place(labels) <= place(case["labels"])
                ]
                for block in self._results(dict.fromkeys(keys, 0), -(-_REDRAWN_TASKS // count)):
                    # Format 1 has no checksums.
                    sums = (
                        block.records[schema.DRAWN][block.cases.index(0), :, 0] if schema.DRAWN in block.records else ()
                    )
                    for seed, stored in zip(block.seeds.tolist(), sums, strict=False):
                        if description.of_draw(tasks.for_seed(seed, count)) != stored:
                            yield f"the sampler now gives seed {seed} other tasks"
                            return

    def _answers(self) -> Iterator[str]:
        experiment = self._experiment
        unknown = [i for i, record in self._held.items() if list(self._codes[i]) not in record["codes"]]
        tried = self._runner.answers(experiment, [i for i in unknown if self._held[i]["answers"]])
        for i, answers in sorted(tried.items()):
            case = experiment.cases[i]
            gamma = float(experiment.variants[case.variant].example.gamma)
            if phrase := trial.difference(
                self._held[i]["answers"], answers, value_of_earning(1.0, gamma, experiment.schedule.horizon)
            ):
                yield f"{case.name!r} computes something else on fixed inputs ({phrase})"
        yield from self._repeated([i for i in unknown if i not in tried])

    def _repeated(self, cases: Sequence[int]) -> Iterator[str]:
        blocks = self._results({self.keys[i]: i for i in cases}, format1.REPEATED_SEEDS) if cases else []
        return format1.differences(self._experiment, self._runner, blocks)
