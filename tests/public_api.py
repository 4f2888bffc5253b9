"""Lists the public names and signatures: `python -m tests.public_api > tests/public_api.txt`."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil

import jaxlin as jl
from jaxlin import _stored
from jaxlin.basis._base import _Basis

# What results hold is public too, though users neither import nor build it.
HELD = [name for name in _stored.CLASSES if name.endswith("Params")]
HELD += ["Estimates", "Metrics", "Minimum", "Part", "Scatters", "Trace"]
HELD += ["Covariance", "Term", "Terms"]
BUILT_BY_USERS = jl.Model, jl.Data, jl.Linear, jl.Quadratic, jl.Gamma, jl.Normal, _Basis
BUILT_BY_USERS += (jl.Family,)


def modules():
    found = ["jaxlin", *(each.name for each in pkgutil.walk_packages(jl.__path__, "jaxlin."))]
    public = [importlib.import_module(name) for name in found if "._" not in name]
    return [module for module in public if hasattr(module, "__all__")]


def signature(function):
    shown = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name[0] != "_" and each.name != "self"
    ]
    return str(inspect.Signature(shown)).replace(repr(dataclasses.MISSING), "MISSING")


def members(cls):
    names = (
        {field.name for field in dataclasses.fields(cls)}
        if dataclasses.is_dataclass(cls)
        else set()
    )
    for base in cls.__mro__:
        names |= set(vars(base)) if base.__module__.startswith("jaxlin") else set()
    if issubclass(cls, jl.Model) and cls is not jl.Model:
        names -= set(vars(jl.Model))
    for name in sorted(names):
        if not (name.startswith("_") or name.endswith("_request")) or name in (
            "__getitem__",
            "__call__",
            "__add__",
        ):
            member = getattr(cls, name, None)
            yield name + (signature(member) if inspect.isfunction(member) else "")


def describe(name, thing):
    if inspect.ismodule(thing):
        return [name]
    if not inspect.isclass(thing):
        return [name + signature(thing)]
    if issubclass(thing, enum.Enum):
        return [f"{name}.{key} = {int(flag)}" for key, flag in thing.__members__.items()]
    if issubclass(thing, Warning):
        return [f"{name}({thing.__base__.__name__})"]
    built = issubclass(thing, BUILT_BY_USERS) or not dataclasses.is_dataclass(thing)
    return [name + (signature(thing) if built else ""), *(f"{name}.{m}" for m in members(thing))]


def listing():
    lines, first_names = [], {}
    for module in modules():
        for short in module.__all__:
            name, thing = f"{module.__name__}.{short}", getattr(module, short)
            first = first_names.setdefault(thing, name)
            lines += describe(name, thing) if first == name else [f"{name} is {first}"]
    return lines + [line for name in HELD for line in describe(f"<{name}>", _stored.CLASSES[name])]


if __name__ == "__main__":
    print("\n".join(listing()))
