"""What every experiment's script does around its `run` and its `draw`."""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

Results = dict[str, Any]


def main(
    name: str,
    description: str | None,
    run: Callable[[Path], Results],
    draw: Callable[[Results], Figure],
    files: list[str],
) -> None:
    """`files` are those that `run` reads from the data folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the data sets' folder")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for JSON and figure")
    options = parser.parse_args()
    if missing := [file for file in files if not (options.data / file).exists()]:
        parser.error(
            f"{options.data} lacks {', '.join(missing)}. docs/data.md says where they are "
            "published. Name their folder with --data."
        )
    jax.config.update("jax_enable_x64", True)
    began = time.perf_counter()
    results = run(options.data)
    write(options.out / name, results, draw(results))
    seconds = time.perf_counter() - began
    print(f"\n{options.out / name}.json and .png took {seconds:.0f} s on {os.cpu_count()} cores.")


def write(stem: Path, results: Results, figure: Figure) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".json").write_text(json.dumps(_plain(results), allow_nan=False))
    figure.savefig(stem.with_suffix(".png"), dpi=100)


def _plain(value: Any) -> Any:
    """As JSON holds it: `null` for a number that is not finite, and no key that starts with `_`."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if not key.startswith("_")}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not np.isfinite(value) else value
