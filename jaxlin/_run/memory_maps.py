"""Keeping a long loop over data sets within the memory maps that Linux allows a process.

Each compiled kernel takes about three, so one `loo` takes hundreds for each shape of data, and JAX
keeps them all. A process that needs more than its limit, by default 65,530, is ended.
"""

import re
from pathlib import Path

import jax

MAPS, LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
KERNEL = re.compile(rb" r-xp 00000000 00:00 0 ")  # code that comes from no file
MAPS_PER_KERNEL = 3
PROGRAMS_BETWEEN_COUNTS = 16  # a count takes up to some hundredths of a second

_new_programs = 0
_kept = 0  # the maps of kernels that the last clearing did not free


def note_new_program() -> None:
    global _new_programs
    _new_programs += 1


def make_room() -> bool:
    """Drop JAX's compiled programs if that would more than double the maps that are free.

    Those that are used again come back. Maps of other kinds, such as of files, are no reason.

    Returns:
        Whether they were dropped.
    """
    global _new_programs, _kept
    if _new_programs < PROGRAMS_BETWEEN_COUNTS or not LIMIT.exists():
        return False
    _new_programs = 0
    total, compiled = _count()
    if compiled - _kept <= int(LIMIT.read_text()) - total:
        return False
    jax.clear_caches()
    _kept = _count()[1]
    return True


def _count() -> tuple[int, int]:
    """All maps, and those of compiled kernels."""
    maps = MAPS.read_bytes()
    return maps.count(b"\n"), MAPS_PER_KERNEL * len(KERNEL.findall(maps))
