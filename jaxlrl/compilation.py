"""Compiles loops as single CPU kernels, and spreads batches of problems over the cores.

XLA's CPU back end dispatches every operation of a loop on its own, unless the loop is marked to be compiled whole.
The mark and the options that go with it are not stable interfaces, so they live here alone. They change speed only.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from jaxlrl import identity
from jaxlrl.arguments import is_traced, uses_float64
from jaxlrl.machine import cores

_CPU_OPTIONS: dict[str, Any] = {
    # The first splits long reductions into windows, which stops them being vectorised. The second splits work between
    # threads, which a kernel cannot do, and the cores are busy with other runs.
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",
    # A whole-loop kernel cannot call out to these library fusions.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
if jax.__version_info__ < (0, 11):
    # Scatters then become loops, which a kernel can hold.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False
_PARALLEL_SIZE = 100_000  # Batches with fewer numbers than this are not worth a thread.


def default_devices() -> list[Any]:
    """Returns the local devices, or only the one that `jax.default_device` has chosen."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def one_kernel(function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function` so that the CPU back end compiles it, loops and all, as one kernel."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)

    def reading_every_input(consts: list[Any], leaves: list[Any]) -> Any:
        # JAX 0.10 aborts the process if it simplifies away every use of one of the kernel's inputs.
        probe = sum(jnp.ravel(x)[:1].astype(bool).sum() for x in (*consts, *leaves))
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *leaves), probe

    outputs = jax.jit(reading_every_input)(closed.consts, jax.tree.leaves(args))
    marked = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.lax.optimization_barrier(marked)[0])


def unfused(function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function` so that XLA mixes none of it with the code around it.

    JAX 0.12 takes a kernel apart if two of its operations could run at once and each reads a large table. Reads that
    stay unfused do not count.
    """
    return set_xla_metadata(jax.jit(function)(*args), inlineable="false")


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function` unmarked: the stand-in for `one_kernel` and `unfused`."""
    return function(*args)


class _Program:
    """A function for one device and one set of shapes, traced and compiled by the first thread that needs it."""

    def __init__(self, function: Any, static: Hashable, tree: Any, shapes: Any, device: Any, x64: bool) -> None:
        self.lock, self._on_cpu = threading.Lock(), device.platform == "cpu"
        sharding = jax.sharding.make_single_device_sharding(device)
        abstract = tree.unflatten([jax.ShapeDtypeStruct(*shape, sharding=sharding) for shape in shapes])
        self._trace = lambda kernel: jax.jit(functools.partial(function, static, kernel)).trace(*abstract)
        self._found: dict[str, Any] = {}

    def traced(self) -> Any:
        if "traced" not in self._found:
            self._found["traced"] = self._trace(one_kernel if self._on_cpu else call)
        return self._found["traced"]

    def digest(self) -> str:
        if "digest" not in self._found:
            self._found["digest"] = identity.of_trace(self.traced().jaxpr)
        return self._found["digest"]

    def compiled(self) -> Any:
        if "compiled" not in self._found:
            try:
                self._found["compiled"] = self.traced().lower().compile(_CPU_OPTIONS if self._on_cpu else None)
            except jax.errors.JaxRuntimeError as error:
                self._found["compiled"] = self._trace(call).lower().compile()
                warnings.warn(f"XLA cannot compile this as one kernel, so it runs slowly: {error}", stacklevel=3)
        return self._found["compiled"]


_program = functools.lru_cache(maxsize=256)(_Program)
_program_lock = threading.Lock()


def signature(args: Any) -> tuple[Any, tuple[Any, ...]]:
    """Returns all that a trace depends on: the structure of `args`, and each leaf's shape and type."""
    leaves, tree = jax.tree.flatten(args)
    return tree, tuple((leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves)


def compiled(function: Callable[..., Any], static: Hashable, args: Any, device: Any) -> Any:
    """Returns `function(static, kernel, *args)` compiled for `device`, once for each set of shapes.

    `kernel` is `one_kernel` on a CPU. Where XLA cannot fit the code in one kernel, and on other devices, it is `call`.
    """
    with (program := _find(function, static, args, device)).lock:
        return program.compiled()


def program_digest(function: Callable[..., Any], static: Hashable, args: Any, device: Any) -> str:
    """Returns the digest of the very trace that `compiled` compiles."""
    with (program := _find(function, static, args, device)).lock:
        return program.digest()


def _find(function: Callable[..., Any], static: Hashable, args: Any, device: Any) -> _Program:
    key = function, static, *signature(args), device, uses_float64()
    with _program_lock:
        return _program(*key)


def in_threads(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    """Maps `function` over `items` at once, under the caller's precision."""
    if len(items) == 1:
        return [function(items[0])]
    x64 = uses_float64()

    def work(item: Any) -> Any:
        with jax.enable_x64(x64):
            return function(item)

    with ThreadPoolExecutor(len(items) - 1) as pool:
        others = pool.map(work, items[1:])
        return [function(items[0]), *others]


def map_problems(solve: Callable[..., Any], batch: Any, shared: Any, *, single: bool = False) -> Any:
    """Returns `solve(problem, shared)` for each problem along the leading axis of `batch`, or for its `single` one.

    On a CPU each core takes its share one by one, so no problem waits for a slower one. Elsewhere, and under the
    caller's own transformations, this is `vmap`.
    """
    device = default_devices()[0]
    if is_traced(batch, shared) or device.platform != "cpu":
        return _vmapped(solve, single)(batch, shared)
    leaves = jax.tree.leaves(batch)
    total = len(leaves[0])
    parts = min(cores(), total) if total > 1 and sum(leaf.size for leaf in leaves) > _PARALLEL_SIZE else 1
    share = -(-total // parts)
    shared = jax.tree.map(lambda x: x if hasattr(x, "dtype") else np.asarray(x), shared)
    program = compiled(_solve_share, (solve, share, single), (batch, shared, np.int32(0)), device)
    if parts == 1:
        return program(batch, shared, np.int32(0))
    with jax.ensure_compile_time_eval():
        batch = jax.device_put(batch, device)
    starts = list(range(0, total, share))
    pieces = in_threads(lambda start: jax.device_get(program(batch, shared, np.int32(start))), starts)
    return jax.device_put(jax.tree.map(lambda *x: np.concatenate(x)[:total], *pieces), device)


@functools.cache
def _vmapped(solve: Callable[..., Any], single: bool) -> Callable[..., Any]:
    def solve_all(batch: Any, shared: Any) -> Any:
        found = jax.vmap(solve, in_axes=(0, None))(batch, shared)
        return jax.tree.map(lambda x: x[0], found) if single else found

    return jax.jit(solve_all)


def _solve_share(static: tuple[Any, ...], kernel: Callable[..., Any], batch: Any, shared: Any, start: Any) -> Any:
    solve, share, single = static

    def one(index: Any) -> Any:
        return solve(jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, keepdims=False), batch), shared)

    return kernel(one if single else lambda first: jax.lax.map(one, first + jnp.arange(share)), start)
