"""The 15 data sets of Ng and Jordan's figure. The paper names them; these recipes are ours."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import read_table


@dataclass(frozen=True)
class Panel:
    """Two classes, as each model sees them.

    Attributes:
        inputs: For naive Bayes: numbers scaled to [0, 1], or category codes.
        design: For logistic regression: the same numbers, or indicators of the categories.
        levels: How many categories each input has; `None` for numbers.
    """

    inputs: np.ndarray
    design: np.ndarray
    y: np.ndarray
    levels: tuple[int, ...] | None


def continuous(table: pd.DataFrame) -> Panel:
    X = _varying(table).select_dtypes("number").to_numpy(float)
    X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    return Panel(X, X, _labels(table), None)


def discrete(table: pd.DataFrame) -> Panel:
    """A missing cell is a category. Two categories make one indicator, and more make one each."""
    inputs = _varying(table).items()
    codes = [pd.factorize(column, sort=True, use_na_sentinel=False)[0] for _, column in inputs]
    levels = tuple(int(column.max()) + 1 for column in codes)
    design = [np.eye(n)[column, int(n == 2) :] for column, n in zip(codes, levels, strict=True)]
    return Panel(np.column_stack(codes).astype(float), np.hstack(design), _labels(table), levels)


def _varying(table: pd.DataFrame) -> pd.DataFrame:
    inputs = table.drop(columns="target")
    return inputs.loc[:, inputs.nunique(dropna=False) > 1]


def _labels(table: pd.DataFrame) -> np.ndarray:
    return pd.factorize(table["target"], sort=True)[0]


def _between(table: pd.DataFrame, *classes: int | str) -> pd.DataFrame:
    return table[table["target"].isin(classes)]


def _text(table: pd.DataFrame) -> Panel:
    return discrete(table.select_dtypes(exclude="number"))


RECIPES: dict[str, tuple[str, Callable[[pd.DataFrame], Panel]]] = {
    "pima": ("pima", continuous),
    "adult_continuous": ("adult", continuous),
    "boston": ("boston", continuous),
    "optdigits_0v1": ("optdigits", lambda table: continuous(_between(table, 0, 1))),
    "optdigits_2v3": ("optdigits", lambda table: continuous(_between(table, 2, 3))),
    "ionosphere": ("ionosphere", continuous),
    "liver": ("liver_bupa", continuous),
    "sonar": ("sonar", continuous),
    "adult_discrete": ("adult", _text),
    "promoters": ("promoters", discrete),
    "lymphography": ("lymphography", lambda t: discrete(_between(t, "metastases", "malign_lymph"))),
    "breast_cancer": ("breast_cancer_ljubljana", discrete),
    "lenses": ("lenses", lambda table: discrete(table.assign(target=table["target"] == "none"))),
    "sick": ("sick", _text),
    "voting": ("voting", discrete),
}


def load_panel(name: str, directory: Path) -> Panel:
    file, recipe = RECIPES[name]
    return recipe(read_table(directory, file))
