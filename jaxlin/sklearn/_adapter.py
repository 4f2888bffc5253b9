"""What `Classifier` and `Regressor` share: a jaxlin model behind scikit-learn's interface."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import narwhals as nw
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

import jaxlin as jl
from jaxlin._data.spelling import verbatim


class Adapter(BaseEstimator):
    """It holds the model, gives its fields as parameters, and reads rows as scikit-learn does."""

    def __init__(
        self,
        model: jl.Model,
        *,
        optimizer: Any = None,
        tol: float | None = None,
        max_steps: int | None = None,
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.tol = tol
        self.max_steps = max_steps

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and with `deep` the model's fields too."""
        own = super().get_params(deep=False)
        return own | dict(_fields(self.model, "model__")) if deep else own

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A model is frozen, so setting its field replaces it by a copy."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for name in sorted(name for name in params if "__" in name):
            if name not in (known := self.get_params()):
                raise ValueError(f"Invalid parameter {name!r} for {self}. It has {list(known)}.")
            self.model = _with_field(self.model, name.split("__")[1:], params[name])
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        lacking = sorted({"model", "optimizer", "tol", "max_steps"} - set(state))
        if lacking and type(self).__module__ == "jaxlin.sklearn":
            name = type(self).__name__
            raise ValueError(f"This stored {name} lacks {lacking}: it was damaged or altered.")
        super().__setstate__(state)

    def _fit(self, X: Any, y: Any, sample_weight: Any, n_classes: int | None = None) -> jl.Fit:
        if sample_weight is not None:
            sample_weight = np.asanyarray(sample_weight)
            sample_weight = sample_weight if sample_weight.ndim else np.full(len(y), sample_weight)
        with verbatim():
            fitted = jl.fit(
                self.model,
                X,
                y,
                weights=sample_weight,
                n_classes=n_classes,
                optimizer=self.optimizer,
                tol=self.tol,
                max_steps=self.max_steps,
            )
        return _to_numpy(fitted)

    def _read_response(self, y: Any, **options: Any) -> np.ndarray:
        series = nw.from_native(y, allow_series=True, pass_through=True)
        if isinstance(series, nw.Series) and not series.null_count():
            y = series.to_list()  # scikit-learn would turn nullable booleans and integers to floats
        if np.ma.is_masked(y):
            raise ValueError(f"y is masked at row {np.argmax(y.mask)}. Fill it in or drop the row.")
        return validate_data(self, y=y, **options)

    def _read(self, X: Any, *, reset: bool) -> Any:
        """scikit-learn's checks of the shape and the names. The model checks the values."""
        takes = get_tags(self).input_tags
        first = X[0] if isinstance(X, list | tuple) and X else X
        if isinstance(first, Mapping) and not scipy.sparse.issparse(X):
            return X  # rows by name, which the fit matches to its columns
        if not isinstance(nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
            if any(map(np.ma.is_masked, X if isinstance(X, list | tuple) else [X])):
                X = np.ma.array(X, object).filled(np.nan)
            X = check_array(
                np.array(X, object) if takes.string and isinstance(X, list | tuple) else X,
                accept_sparse=True,
                dtype=None if takes.string or _holds_times(X) else (np.float64, np.float32),
                ensure_all_finite=False,
                ensure_min_samples=1 + reset,
                estimator=self,
            )
            if takes.positive_only and reset and X.dtype.kind in "if":
                check_non_negative(X, type(self.model).__name__)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _ask(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with verbatim():
            return np.array(getattr(self.fit_, method)(self._read(X, reset=False)))

    def _linear(self) -> jl.Linear:
        check_is_fitted(self)
        try:
            return _to_numpy(self.fit_.linear)
        except TypeError as error:
            raise AttributeError(error) from error


def _holds_times(X: Any) -> bool:
    """scikit-learn would take them for counts of their unit, where the model refuses them."""
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "mMO":
        return False
    return any(isinstance(cell, np.datetime64 | np.timedelta64) for cell in X.flat)


def _to_numpy(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def _fields(record: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        for field in dataclasses.fields(record):
            if field.init and not field.name.startswith("_"):
                value = getattr(record, field.name)
                yield prefix + field.name, value
                yield from _fields(value, f"{prefix}{field.name}__")


def _with_field(record: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    inner = _with_field(getattr(record, name), rest, value) if rest else value
    return dataclasses.replace(record, **{name: inner})
