"""The memory that this process may still take, and refusing what needs more."""

import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from jaxlin._run.device import current_device

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
SMALL = 2**26  # bytes, below which nothing is checked, since asking takes as long as a small call
RESERVE = 2**29  # of a limit on addresses: XLA and BLAS abort if they get no stack or buffer


def check_fits(size: int, what: str, alternative: str) -> None:
    """Raise a `MemoryError` if `what` needs more bytes than the device or the process has left."""
    if size < SMALL:
        return
    on_device = current_device().memory
    left, owner = (on_device, "this device") if on_device else min(_room())
    if size > left:
        raise MemoryError(
            f"{what} would need at least {size / 1e9:,.1f} GB, and {owner} has "
            f"{max(left, 0) / 1e9:,.1f} GB left. {alternative}"
        )


def _room() -> Iterator[tuple[int, str]]:
    """The bytes that each limit leaves, and whose limit it is."""
    process = psutil.Process()
    used = process.memory_info()
    yield psutil.virtual_memory().total - used.rss, "this machine"
    if sys.platform != "linux":
        return
    for limit in _container_limits():
        yield limit - used.rss, "this process's container or job"
    for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken - RESERVE, "this process, under its ulimit,"


def _container_limits() -> Iterator[int]:
    """Those of the process's control group and of all above it, as Docker and Slurm set them."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 2 has one tree, whose line names no controller.
        root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        own = Path(group.lstrip("/"))
        for file in (GROUPS / root / folder / name for folder in (own, *own.parents)):
            if file.exists() and (limit := file.read_text().strip()) != "max":
                yield int(limit)
