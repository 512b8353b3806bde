"""The cores and the memory that this process may use: the host's, or less in a container or a SLURM job."""

import functools
import math
import os

import psutil

SMALL = 2**27
"""Jobs of fewer bytes are not checked, since finding the limits takes longer than they do."""
_USABLE = 0.8


def cores() -> int:
    """Returns how many cores this process may use."""
    granted = _slurm("SLURM_CPUS_PER_TASK") or _slurm("SLURM_CPUS_ON_NODE")
    return max(min(_system_cores(), granted or _system_cores()), 1)


def memory() -> int:
    """Returns how many bytes this process may hold in all."""
    from distributed.system import memory_limit

    megabytes = _slurm("SLURM_MEM_PER_NODE") or _slurm("SLURM_MEM_PER_CPU") * (_slurm("SLURM_CPUS_ON_NODE") or cores())
    return min(memory_limit(), megabytes * 2**20 or memory_limit())


def free_memory() -> int:
    """Returns how many more bytes this process may take now."""
    return max(min(psutil.virtual_memory().available, memory() - psutil.Process().memory_info().rss), 0)


def require(needed: float, what: str, remedy: str) -> None:
    """Refuses at once what would not fit in memory. `what` reads as in "the results need"."""
    if needed > SMALL and needed > _USABLE * (free := free_memory()):
        raise MemoryError(f"{what} {size(needed)}, but {size(free)} of memory is free; {remedy}")


def size(count: float) -> str:
    """Returns a number of bytes as text."""
    power = min(max(int(math.log10(max(count, 1))) // 3, 0), 5)
    return f"{count / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


@functools.cache
def _system_cores() -> int:
    """Counts the process's affinity and a container's quota."""
    from dask.system import cpu_count

    return cpu_count()


def _slurm(name: str) -> int:
    """Returns one of the limits that SLURM announces to a job, or 0 for none."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0
