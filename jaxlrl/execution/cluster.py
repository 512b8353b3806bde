"""Runs batches on a Dask cluster. Results return to the caller, so workers need no shared disk."""

import contextlib
import dataclasses
import functools
import itertools
import site
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cloudpickle
import distributed
import jax

from jaxlrl.arguments import uses_float64
from jaxlrl.execution.batch import Batch
from jaxlrl.execution.local import Local
from jaxlrl.experiment import description
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.groups import Group
from jaxlrl.experiment.results import Block
from jaxlrl.identity import UNKNOWN

# Experiments under way, for workers in this very process. Unpickling there would replace the methods of users' classes.
_SENT: dict[str, Experiment] = {}


class OtherCodeError(ValueError):
    """A worker would not compute what the caller would."""


class Cluster:
    """A `distributed.Client`, and the driver for its workers. Each batch takes one thread of one worker."""

    def __init__(self, client: distributed.Client, driver: str | None) -> None:
        self.client, self.driver = client, driver
        self._parcels: dict[tuple[Experiment, bool], tuple[str, distributed.Future]] = {}
        self._with_modules = False

    @staticmethod
    @contextlib.contextmanager
    def connect(client: Any, driver: str | None) -> Iterator["Cluster"]:
        """Uses a client as it is, or connects to a scheduler's address or a cluster for as long as needed."""
        with contextlib.ExitStack() as stack:
            if not isinstance(client, distributed.Client):
                client = stack.enter_context(distributed.Client(client, set_as_default=False))
            cluster = Cluster(client, driver)
            stack.callback(lambda: [_SENT.pop(token) for token, _ in cluster._parcels.values()])
            try:
                yield cluster
            except distributed.KilledWorker as error:
                raise ChildProcessError(
                    f"{error.allowed_failures + 1} workers died on one batch, perhaps for lack of memory; finished "
                    "batches are kept, so look at the workers' logs or lower batch_size, and run it again"
                ) from None

    def seeds_per_batch(self, experiment: Experiment, cases: Sequence[int], seeds: int) -> int:
        """Asks a worker, whose devices may differ from the caller's."""
        work = experiment, _seeds_per_batch, cases
        return min(self._result(self._submit(*work), work), -(-seeds // self._threads()))

    def program(self, group: Group) -> tuple[Any, str]:
        """Returns what a group's program is traced for, and its digest, which every worker checks against its own."""
        return group.inputs[1], group.program

    def compute(self, batches: Iterable[Batch], advance: Callable[[int], Any]) -> Iterator[Block]:
        """Yields the results of each batch as it finishes. Dask repeats the batches of a worker that dies."""
        batches = iter(batches)
        running: dict[distributed.Future, tuple[Any, ...]] = {}
        try:
            while True:
                for batch in itertools.islice(batches, max(2 * self._threads() - len(running), 0)):
                    work = batch.experiment, _compute, type(batch), batch.seeds, batch.cases
                    running[self._submit(*work)] = work
                if not running:
                    return
                with self.client.as_current():
                    done = distributed.wait(list(running), return_when="FIRST_COMPLETED").done
                for future in done:
                    block = self._result(future, running.pop(future))
                    advance(len(block.cases) * len(block.seeds))
                    yield block
        finally:
            self.client.cancel(list(running))

    def _submit(self, experiment: Experiment, function: Callable[..., Any], *args: Any) -> distributed.Future:
        if (key := (experiment, self._with_modules)) not in self._parcels:
            # Bytes, which the scheduler never opens. A task, so that it can be made again when its worker dies.
            parcel = self.client.submit(bytes, _pack(*key), pure=False)
            self._parcels[key] = (token := uuid.uuid4().hex), parcel
            _SENT[token] = experiment
        work = functools.partial(function, self.driver, *args)
        return self.client.submit(_on_worker, work, *self._parcels[key], uses_float64(), pure=False)

    def _result(self, future: distributed.Future, work: tuple[Any, ...]) -> Any:
        """A worker imports users' modules itself. Once those prove to differ from the caller's, they are sent along."""
        try:
            return future.result()
        except OtherCodeError:
            self._with_modules = True
        return self._submit(*work).result()

    def _threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)


def _identity(experiment: Experiment) -> dict[str, Any]:
    """Returns digests of what this process would compute, by what to call a difference."""
    found: dict[str, Any] = {"version of jaxlrl": description.library(), "version of JAX": jax.__version__}
    for i, group in enumerate(experiment.groups):
        program = group.program
        found[f"program for {group.first.name!r} ({i})"] = None if program.startswith(UNKNOWN) else program
    drawn = [description.of_tasks(tasks) for tasks in experiment.variants if tasks.pool is None]
    return found | {"task from the sampler": drawn}


def _pack(experiment: Experiment, with_modules: bool) -> bytes:
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    own = [
        module
        for name, module in list(sys.modules.items() if with_modules else ())
        if not (getattr(module, "__file__", None) or installed[0]).startswith(installed)
        and name == module.__name__
        and name.partition(".")[0] not in ("jaxlrl", *cloudpickle.list_registry_pickle_by_value())
    ]
    with contextlib.ExitStack() as stack:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps((experiment, _identity(experiment)))


@functools.lru_cache(maxsize=1)
def _unpack(token: str, parcel: bytes) -> Experiment:
    """Traces the experiment anew, and compares it with the caller's."""
    try:
        experiment, expected = cloudpickle.loads(parcel)
        experiment = dataclasses.replace(experiment, variants=[tasks.renewed() for tasks in experiment.variants])
        found = _identity(experiment)
    except (ImportError, AttributeError, NameError, OSError) as error:
        raise OtherCodeError(f"a worker cannot run this experiment: {error}") from error
    for what in expected:
        if found.get(what) != expected[what]:
            raise OtherCodeError(
                f"a worker has another {what.rpartition(' (')[0] or what} than this process; workers need the same "
                "packages and the same files, and a sampler's generator must be its only source of randomness"
            )
    return experiment


def _on_worker(work: Callable[[Experiment], Any], token: str, parcel: bytes, x64: bool) -> Any:
    with jax.enable_x64(x64):
        return work(_SENT.get(token) or _unpack(token, parcel))


def _seeds_per_batch(driver: str | None, cases: Sequence[int], experiment: Experiment) -> int:
    return Local(driver).seeds_per_batch(experiment, cases, 0)


def _compute(driver: str | None, kind: type[Batch], seeds: Any, cases: Any, experiment: Experiment) -> Block:
    (block,) = Local(driver, threads=1).compute([kind(experiment, seeds, cases)], lambda runs: None)
    return block
