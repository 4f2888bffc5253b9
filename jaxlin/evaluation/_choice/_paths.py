"""Reaching a model's settings by paths such as `"model.l2"`."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from jaxlin._data.ranges import Range
from jaxlin._data.settings import Settings


@dataclass(frozen=True)
class Setting:
    """A field of `owner`.

    Attributes:
        within: The records on the way to it, `owner` included.
    """

    name: str
    static: bool
    within: tuple[Any, ...]

    @property
    def owner(self) -> Any:
        return self.within[-1]

    @property
    def value(self) -> Any:
        return getattr(self.owner, self.name)

    @property
    def range(self) -> Range | None:
        return self.owner._range(self.name) if isinstance(self.owner, Settings) else None

    @property
    def is_built_in(self) -> bool:
        return any(
            kind.__module__.startswith("jaxlin.")
            and self.name in getattr(kind, "__dataclass_fields__", ())
            for kind in type(self.owner).__mro__
        )


def find_setting(model: Any, path: Any) -> Setting:
    settings = dict(_walk(model, "", False, ()))
    if path not in settings:
        near = [
            known for known in settings if known.split(".")[-1] == re.split(r"\.|__", str(path))[-1]
        ]
        hint = f"Did you mean {' or '.join(map(repr, near))}? " if near else ""
        raise ValueError(
            f"{type(model).__name__} has no field {path!r}. {hint}It has {list(settings)}."
        )
    return settings[path]


def with_settings(model: Any, values: dict[str, Any]) -> Any:
    """A copy. A record is replaced before the fields within it."""
    for path in sorted(values):
        if any(path.startswith(other + ".") for other in values):
            find_setting(model, path)
        model = _replaced(model, path.split("."), values[path])
    return model


def _replaced(node: Any, steps: list[str], value: Any) -> Any:
    if not steps:
        return value
    first, *rest = steps
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return replace(node, **{first: _replaced(getattr(node, first), rest, value)})
    items = list(node)
    items[int(first)] = _replaced(items[int(first)], rest, value)
    return type(node)(items)


def _walk(
    node: Any, prefix: str, static: bool, within: tuple[Any, ...]
) -> Iterator[tuple[str, Setting]]:
    if type(node) in (tuple, list):
        for place, item in enumerate(node):
            yield from _walk(item, f"{prefix}{place}.", static, within)
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        for field in dataclasses.fields(node):
            if field.init and not field.name.startswith("_"):
                fixed = static or field.metadata.get("static", False)
                setting = Setting(field.name, fixed, (*within, node))
                yield prefix + field.name, setting
                yield from _walk(setting.value, f"{prefix}{field.name}.", fixed, setting.within)
