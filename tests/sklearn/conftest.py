from collections import Counter

import pytest

from jaxlin.sklearn import _cost, _hold_out


@pytest.fixture
def together(monkeypatch):
    """`jl.loo` takes all the folds that it can, however few they are."""
    monkeypatch.setattr(_cost, "may_pay", lambda plan, n_folds: n_folds > 1)
    monkeypatch.setattr(_cost, "pays", lambda *_: True)


@pytest.fixture
def work(monkeypatch):
    """Counts the calls of `jl.loo` and the folds that are refitted, as in a new process."""
    counts = Counter()

    def count(name):
        function = getattr(_hold_out, name)
        monkeypatch.setattr(
            _hold_out, name, lambda *given: counts.update([name]) or function(*given)
        )

    count("_loo")
    count("refit")
    monkeypatch.setattr(_cost, "_forgone", Counter())
    return counts
