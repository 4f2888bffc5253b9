"""Keeping a long loop over data sets within the memory maps that Linux allows a process.

Each compiled kernel takes about three, so one `loo` takes hundreds for each shape of data, and JAX
keeps them all. A process that needs more than 65,530 is ended.
"""

from pathlib import Path

import jax

MAPS = Path("/proc/self/maps")
MOST_MAPS = 40_000  # leaves room for the programs that are made before the next count
PROGRAMS_BETWEEN_COUNTS = 16  # a count takes up to some hundredths of a second

_new_programs = 0


def note_new_program() -> None:
    global _new_programs
    _new_programs += 1


def make_room() -> None:
    """Drop JAX's compiled programs if they are too many. Those that are used again come back."""
    global _new_programs
    if _new_programs >= PROGRAMS_BETWEEN_COUNTS:
        _new_programs = 0
        if MAPS.exists() and MAPS.read_bytes().count(b"\n") > MOST_MAPS:
            jax.clear_caches()
