"""What MkDocs needs beyond its settings."""

import html
import re
from typing import Any

import griffe
from latex2mathml.converter import convert

FORMULA = re.compile(r'(?<=class="arithmatex">)\\([(\[])(.*?)\\[)\]](?=</)', re.S)


def on_page_content(content: str, **_: Any) -> str:
    """Formulas become MathML, so that the manual needs no script and no network."""

    def render(match: re.Match[str]) -> str:
        return convert(html.unescape(match[2]), display="block" if match[1] == "[" else "inline")

    return FORMULA.sub(render, content)


class PlainSignatures(griffe.Extension):
    """A dataclass's signature, without its private fields, and with `static(x)` as `x`."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if init := cls.members.get("__init__"):
            init.parameters = griffe.Parameters(*(p for p in init.parameters if p.name[0] != "_"))
            for parameter in init.parameters:
                if str(parameter.default).startswith("static("):
                    parameter.default = next(iter(parameter.default.arguments), None)
