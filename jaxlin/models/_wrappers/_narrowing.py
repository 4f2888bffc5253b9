"""What the wrappers share that give the model within `k` columns, which differ by fold."""

import numbers
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxlin._data.categories import Kinds
from jaxlin._data.data import Data, is_valid
from jaxlin._data.inputs import Table
from jaxlin._data.lineage import Making
from jaxlin._data.matrix import take_columns
from jaxlin._data.ranges import Range
from jaxlin._data.text import brief
from jaxlin._engine.model import Model
from jaxlin._run.program import Program
from jaxlin.models._checks import stand_in_names
from jaxlin.models._wrappers._preparation import Preparation


@dataclass(frozen=True)
class Narrowing(Preparation):
    """Each subclass declares the fields. `_width` is the largest `k`, once that is known."""

    if TYPE_CHECKING:
        k: int
        _width: int | None = None

    _mixes_columns: ClassVar[str | None] = None  # see `Making.refusal`

    def _range(self, name: str) -> Range:
        return Range(1, self._width or np.inf, simpler="smaller")

    def _narrow(self, data: Data) -> Data:
        """Data of the shape that the model within gets."""
        return jax.eval_shape(partial(_first_columns, self.k), data)

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        data, k, width = table.data, self.k, table.data.X.shape[1]
        if not isinstance(k, numbers.Integral) or isinstance(k, bool) or not 1 <= k <= width:
            raise ValueError(
                f"k is {brief(k)}. It must be an integer from 1 to the number of features, and X "
                f"has {width} feature(s)."
            )
        names, checked = stand_in_names(self.model, table, int(k)), list[Model]()
        made = table.lineage.then(Making(int(k), refusal=self._mixes_columns))

        # On traced rows, since no setting may be taken from columns that differ by fold.
        def check(X: Any) -> None:
            narrow = _first_columns(int(k), replace(data, X=X))
            within = Table(narrow, table.labels, names, Kinds(), made=made)
            checked.append(self.model._checked(within))

        try:
            jax.eval_shape(check, data.X)
        except ValueError as error:
            name = type(self).__name__
            error.add_note(f"Within {name}, X is any {k} columns, and counts as traced.")
            raise
        return replace(self, model=checked[0], k=int(k), _width=width)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return is_valid(data)

    def _workspace(self, data: Data) -> int:
        return max(np.prod(data.X.shape), self.model._workspace(self._narrow(data)))


@partial(Program, n_static=1)
def _first_columns(k: int, data: Data) -> Data:
    return replace(data, X=take_columns(data.X, jnp.arange(k)))
