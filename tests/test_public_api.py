"""What is public stays so. A line of `public_api.txt` may only gain options that have defaults."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import public_api

ROOT = Path(__file__).parent.parent


def test_the_public_names_and_signatures_are_those_listed():
    assert public_api.listing() == (ROOT / "tests" / "public_api.txt").read_text().splitlines()


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "reference").iterdir())
    listed = set(re.findall(r"^::: (\S+)", pages, re.M))
    names = {}
    for module in public_api.modules():
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                names.setdefault(thing, set()).add(f"{module.__name__}.{name}")
    assert [each for each in names.values() if not each & listed] == []


@pytest.mark.parametrize(
    ("extra", "module", "package"),
    [("plot", "matplotlib", "matplotlib"), ("sklearn", "sklearn", "scikit-learn")],
)
def test_a_missing_extra_says_what_to_install(extra, module, package):
    script = f"import sys; sys.modules[{module!r}] = None; import jaxlin; import jaxlin.{extra}"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stderr.endswith(f"needs the extra `{extra}`: run pip install {package}.\n")
