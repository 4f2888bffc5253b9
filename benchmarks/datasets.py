"""The public data sets that the benchmarks use. docs/data.md gives their formats.

These files differ from their sources, or need more than `X` and `y`:

- 20newsgroups: the posts with their headers, as counts from scikit-learn's `CountVectorizer`. The
  array `is_test` marks the later posts. The stripped file lacks headers, footers and quotes, by
  scikit-learn's rules.
- adult, optdigits: the training and test files, joined.
- alon_colon: raw intensities. The benchmark takes their logarithms.
- boston: the label says whether `medv` is above 21.2.
- credit: it has text columns, and 455 missing values in 415 rows.
- haxby_slice: one masked slice of one subject's brain. The array `group` holds each row's scanning
  run, and `voxel_ij` each voxel's position.
- housing: each of the 72 cells is repeated by its frequency. The target is the satisfaction.
- indo_rct: the predictors are `age`, `risk`, `gender`, `sod`, `pep`, `recpanc` and `rx`. The column
  `group` holds the site.
- lenses: words replace the numeric codes.
- liver_bupa: the customary label, `selector`, is not a diagnosis.
- magic_gamma: the rows come from its authors' simulation of the telescope.
- meats: the target is the fat content. The columns for water and protein are dropped.
- medpar: the target is the days in hospital, and `group` is the hospital. `type` is dropped.
- ng_jordan_figure1: the curves were read from the figure's vector graphics, into the columns
  `panel`, `m`, `naive_bayes_error` and `logistic_error`.
- nmes_visits: the target is the number of office visits. The five other counts are dropped.
- pbc: the column `time` holds days, and the target is 1 for a death. A classifier predicts death
  within 1,461 days, without the rows that were censored earlier.
- rotterdam: `time` and the target are as for pbc. `pid` and the recurrences are dropped.
- sms_spam: the only feature is the column `text`.

`PUBLISHED` names further sources. The promoters are also `promotergene` in R's kernlab.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse
import sklearn
from sklearn.datasets import load_breast_cancer, load_digits

from benchmarks.timing import in_new_process

BUNDLED = {"breast cancer": load_breast_cancer, "digits": load_digits}
PUBLISHED = {
    "sonar": (
        "sonar.csv.gz",
        "Gorman and Sejnowski; the UCI repository, or Sonar in the R package mlbench",
    ),
    "spambase": (
        "spambase.csv.gz",
        "Hopkins, Reeber, Forman and Suermondt; the UCI repository, or spam in R's kernlab",
    ),
    "Golub": (
        "golub.npz",
        "Golub et al., Science 286 (1999); golub.RData in github.com/ramhiser/datamicroarray",
    ),
    "letter": ("letter.csv.gz", "Slate; the UCI repository, or LetterRecognition in R's mlbench"),
    "magic gamma": ("magic_gamma.csv.gz", "Bock and Savicky; the UCI repository"),
    "shuttle": ("shuttle.csv.gz", "Catlett; the UCI repository, or Shuttle in R's mlbench"),
    "adult": ("adult.csv.gz", "Kohavi and Becker; the UCI repository"),
    "nmes": ("nmes_visits.csv.gz", "Deb and Trivedi (1997); NMES1988 in the R package AER"),
    "medpar": ("medpar.csv.gz", "1991 National Medpar data; medpar in Hilbe's R package COUNT"),
    "meats": (
        "meats.csv.gz",
        "Tecator AB, on an Infratec Food and Feed Analyzer; meats in the R package modeldata",
    ),
    "credit": (
        "credit.csv.gz",
        "github.com/gastonstat/CreditScoring; credit_data in the R package modeldata",
    ),
    "indo_rct": (
        "indo_rct.csv.gz",
        "Elmunzer, Higgins and others, NEJM 366 (2012); indo_rct in the R package medicaldata",
    ),
    "pbc": ("pbc.csv.gz", "Mayo Clinic; Therneau and Grambsch (2000); pbc in R's survival"),
    "rotterdam": ("rotterdam.csv.gz", "Royston and Altman (2013); rotterdam in R's survival"),
    "housing": ("housing.csv.gz", "Madsen (1976); housing in R's MASS"),
    "optdigits": ("optdigits.csv.gz", "Alpaydin and Kaynak (1998); the UCI repository"),
    "colon": (
        "alon_colon.npz",
        "Alon et al., PNAS 96 (1999); alon.RData in github.com/ramhiser/datamicroarray",
    ),
    "Singh": (
        "singh_prostate.npz",
        "Singh et al., Cancer Cell 1 (2002); singh.RData in github.com/ramhiser/datamicroarray",
    ),
    "Khan": (
        "khan_srbct.npz",
        "Khan et al., Nature Medicine 7 (2001); khan.RData in github.com/ramhiser/datamicroarray",
    ),
    "ionosphere": (
        "ionosphere.csv.gz",
        "Sigillito; the UCI repository, or Ionosphere in R's mlbench",
    ),
    "arrhythmia": (
        "arrhythmia.csv.gz",
        "Guvenir, Acar and Muderrisoglu (1998); the UCI repository",
    ),
    "Haxby": (
        "haxby_slice.npz",
        "Haxby et al., Science 293 (2001); mvpa2/data in github.com/PyMVPA/PyMVPA",
    ),
    "20 Newsgroups": (
        "20newsgroups.npz",
        "Lang (1995), in Rennie's by-date release, as counts from scikit-learn's CountVectorizer",
    ),
}


def exists(name: str, directory: Path | None) -> bool:
    """If not, it says where the set is published."""
    file, source = PUBLISHED[name]
    if not (found := directory is not None and (directory / file).exists()):
        print(f"{name} is skipped: it needs {file} in --data DIR. Source: {source}.")
    return found


def load(name: str, directory: Path | None) -> tuple[Any, np.ndarray] | None:
    """Rows and label codes, or `None` if the set is missing."""
    if name in BUNDLED:
        return BUNDLED[name](return_X_y=True)
    if not exists(name, directory):
        return None
    file = PUBLISHED[name][0]
    if file.endswith(".npz"):
        arrays = read_arrays(directory, file.removesuffix(".npz"))
        X, y = arrays["X"], arrays["y"]
        if scipy.sparse.issparse(X):
            return X, y
    else:
        frame = read_table(directory, file.removesuffix(".csv.gz"))
        X, y = frame.drop(columns="target").to_numpy(), frame["target"].to_numpy()
    return np.ascontiguousarray(X, dtype=float), np.unique(y, return_inverse=True)[1]


def read_table(directory: Path, name: str) -> pd.DataFrame:
    """Only an empty cell is missing: "None" and "NA" may be a category or a message."""
    return pd.read_csv(directory / f"{name}.csv.gz", keep_default_na=False, na_values="")


def read_arrays(directory: Path, name: str) -> dict[str, Any]:
    """The parts of a sparse matrix become `X`."""
    with np.load(directory / f"{name}.npz") as stored:
        arrays = dict(stored)
    if "indptr" in arrays:
        parts = arrays.pop("data").astype(np.int64), arrays.pop("indices"), arrays.pop("indptr")
        arrays["X"] = scipy.sparse.csr_matrix(parts, tuple(arrays.pop("shape")))
    return arrays


def parser(description: str, names: list[str]) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, help="the folder that holds the larger data sets")
    options.add_argument("--only", choices=sorted(set(names)))
    return options


def versions() -> str:
    hardware = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    return f"{hardware}, jax {jax.__version__}, scikit-learn {sklearn.__version__}"


def from_command_line(description: str, names: list[str]) -> dict[str, Any]:
    """What `load` gives for the sets that the options choose. Also prints the versions in use."""
    options = parser(description, names).parse_args()
    print(in_new_process(versions))  # this one must not claim an accelerator's memory
    return {
        name: load(name, options.data)
        for name in dict.fromkeys(names)
        if options.only in (None, name)
    }
