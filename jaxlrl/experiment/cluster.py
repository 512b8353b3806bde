"""Runs batches on a Dask cluster. Results return to the caller, so workers need no shared disk."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlrl.arguments import uses_float64
from jaxlrl.experiment.batch import Batch
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.local import Local


class Cluster:
    """A `distributed.Client`, and the driver for its workers. Each batch takes one thread of one worker."""

    def __init__(self, client: Any, driver: str | None) -> None:
        self.client, self.driver = client, driver

    @staticmethod
    @contextlib.contextmanager
    def connect(client: Any, driver: str | None) -> Iterator["Cluster"]:
        """Uses a client as it is, or connects to a scheduler's address or a cluster for as long as needed."""
        try:
            import distributed
        except ImportError:
            raise ImportError('this needs Dask distributed; in the checkout, run pip install ".[cluster]"') from None
        if isinstance(client, distributed.Client):
            yield Cluster(client, driver)
        else:
            with distributed.Client(client, set_as_default=False) as connected:
                yield Cluster(connected, driver)

    def seeds_per_batch(self, experiment: Experiment, seeds: int) -> int:
        """Asks a worker, whose devices may differ from the caller's."""
        most = self.client.submit(_seeds_per_batch, experiment, self.driver, pure=False).result()
        return min(most, -(-seeds // self._threads()))

    def compute(self, batches: Iterable[Batch], advance: Callable[[int], Any]) -> Iterator[Batch]:
        """Fills the batches, and yields each as it finishes. Dask repeats the batches of a worker that dies."""
        import distributed

        batches, x64, shared = iter(batches), uses_float64(), None
        running: dict[Any, Batch] = {}
        try:
            while True:
                for batch in itertools.islice(batches, max(2 * self._threads() - len(running), 0)):
                    # A task, and not scattered data, so that the scheduler can make it again when its worker dies.
                    shared = shared or self.client.submit(_same, batch.experiment, pure=False)
                    running[self.client.submit(_compute, shared, batch.seeds, self.driver, x64, pure=False)] = batch
                if not running:
                    return
                with self.client.as_current():
                    done = distributed.wait(list(running), return_when="FIRST_COMPLETED").done
                for future in done:
                    batch = running.pop(future)
                    advance(batch.waiting)
                    batch.take(*future.result())
                    yield batch
        finally:
            self.client.cancel(list(running))

    def _threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)


def _same(experiment: Experiment) -> Experiment:
    return experiment


def _seeds_per_batch(experiment: Experiment, driver: str | None) -> int:
    return Local(driver).seeds_per_batch(experiment, 0)


def _compute(experiment: Experiment, seeds: np.ndarray, driver: str | None, x64: bool) -> tuple[Any, ...]:
    with jax.enable_x64(x64):
        (batch,) = Local(driver, threads=1).compute([Batch(experiment, seeds)], lambda runs: None)
    return batch.records, batch.optimal, batch.attrs
