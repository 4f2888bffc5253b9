"""The parameters of `Tuned`."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

import jax
from jaxtyping import Array, Int

from jaxlin._data.record import Record, static
from jaxlin._data.text import is_printable, show_settings
from jaxlin._run.tracing import as_index, namespace
from jaxlin.evaluation._choice._candidates import Candidates, stacking_key
from jaxlin.evaluation._choice._grid import Grid, Options


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TunedParams(Record):
    """The chosen settings, and the parameters fitted with them."""

    _point: Int[Array, ""]
    _cohort: Int[Array, ""]
    _numbers: dict[str, Any]
    _places: dict[str, Int[Array, ""]]
    _fits: tuple[Any, ...]
    _flags: Int[Array, " points"]
    _options: Options = static()

    @classmethod
    def _of(
        cls, grid: Grid, candidates: Candidates, point: Any, fits: tuple[Any, ...], flags: Any
    ) -> "TunedParams":
        places = grid._places(point)
        return cls(
            _point=point,
            _cohort=namespace(point).asarray(candidates.homes)[point, 0],
            _numbers=grid._numbers_at(places),
            _places={path: places[path] for path in grid._options.values},
            _fits=fits,
            _flags=flags,
            _options=grid._options,
        )

    @property
    def chosen(self) -> dict[str, Any]:
        """The value of each field of the grid."""
        options = {path: self._options.pick(path, place) for path, place in self._places.items()}
        return dict(sorted((self._numbers | options).items()))

    @property
    def inner(self) -> Any:
        """The parameters of the model within. Stacked ones are `None` where their shapes differ."""
        if (cohort := as_index(self._cohort)) is not None:
            return self._fits[cohort]
        return _common(self._fits, self._cohort)

    def __repr__(self) -> str:
        if not is_printable(self, self._point):
            return "TunedParams (traced or stacked)"
        return f"TunedParams({show_settings(self.chosen)}; inner={self.inner})"


def _common(fits: Any, cohort: Any) -> Any:
    """Each place's own cohort's parameters, as far as they can be stacked."""
    xp = namespace(fits, cohort)

    def own(*leaves: Any) -> Any:
        shape = (1, *cohort.shape) + (1,) * (leaves[0].ndim - cohort.ndim)
        index = xp.asarray(cohort).reshape(shape)
        return xp.take_along_axis(xp.stack(leaves), index, axis=0)[0]

    if len(set(map(stacking_key, fits))) == 1:
        return jax.tree.map(own, *fits)
    # A wrapper's own parameters, such as its selection, may stack where those within do not.
    fields = dataclasses.fields(fits[0]) if dataclasses.is_dataclass(fits[0]) else ()
    names = [field.name for field in fields if not field.metadata.get("static")]
    if len(set(map(type, fits))) > 1 or "inner" not in names:
        return None
    parts = {name: _common([getattr(fit, name) for fit in fits], cohort) for name in names}
    return replace(fits[0], **parts)
