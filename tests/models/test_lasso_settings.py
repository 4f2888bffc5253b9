"""`l1` as a setting: its default, its refusals, and what a fit prints of it."""

import copy
import pickle
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests import reference, stages

NARROW, WIDE = reference.sample(24, 4), reference.sample(16, 90)
pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


def pure(l1, **settings):
    return jl.Logistic(l1=l1, l2=0.0, **settings)


def test_a_summary_says_why_it_has_no_p_values():
    summary = jl.fit(pure(1.0), *NARROW).summary()
    assert summary.p_value is None and summary.interval is None and summary.standard_error is None
    assert summary.penalty == "l1 = 1" and "same rows have selected" in " ".join(summary.notes)


@pytest.mark.parametrize(("l1", "intercept"), [(1.0, True), (100.0, False)])
def test_a_printed_summary_lists_the_selected_columns_alone(l1, intercept):
    summary = jl.fit(pure(l1, intercept=intercept), *WIDE).summary()
    selected = [name for name, coef in summary.coef.items() if coef]
    assert [name for name in summary.coef if f"  {name} " in str(summary)] == selected
    assert f"not shown: {90 + intercept - len(selected)}" in str(summary)


def test_the_log_prior_has_the_penalty():
    X, y = NARROW
    params = jl.Linear(coef=jnp.array([1.0, -2, 0, 0]), intercept=jnp.array(3.0))
    prior = jl.Logistic(l1=0.5, standardize=True).log_prior(params, jl.Data(X=X, y=y, n_classes=2))
    scaled = np.abs(params.coef) * X.std(axis=0)
    assert_allclose(prior, -np.sum(scaled**2) / 2 - 0.5 * scaled.sum())


@dataclass(frozen=True)
class OwnPrior(jl.Logistic):
    def log_prior(self, params, data):
        return 2 * super().log_prior(params, data)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jl.fit(pure(-1.0), *NARROW), ValueError, "l1 is -1"),
        (lambda: jl.loo(pure([1, 1, np.nan, 1]), *NARROW), ValueError, r"l1\[2\] is nan"),
        (lambda: jl.loo(pure([1, 1]), *NARROW), ValueError, "l1 has shape .* 4 columns"),
        (lambda: jl.fit(pure("auto"), *NARROW), TypeError, "l1 must be a number"),
        (lambda: jl.fit(pure(1.0), *NARROW, optimizer=optax.lbfgs()), ValueError, "smooth"),
        (
            lambda: jl.sweep(pure(0.0), *NARROW, grid={"l1": [0, 1]}, optimizer=optax.adam(0.1)),
            ValueError,
            "smooth",
        ),
        (lambda: jl.fit(OwnPrior(l1=1.0), *NARROW), ValueError, "objective of its own"),
        (lambda: jl.l1_grid(jl.LDA(), *NARROW), TypeError, "LDA has no l1"),
        (lambda: jl.l1_grid(pure(0.0), *NARROW, ratio=2), ValueError, "ratio must lie"),
        (lambda: jl.l1_grid(pure(0.0), 0 * NARROW[0], NARROW[1]), ValueError, "constant"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("zero", [0, 0.0, np.zeros(4)])
def test_an_l1_of_zero_is_the_smooth_model(zero):
    with stages.watching() as finished:
        held = jl.loo(jl.Logistic(l1=zero), *NARROW)
    assert stages.share(finished, "SharedSteps") == 1
    assert_array_equal(held.log_proba, jl.loo(jl.Logistic(), *NARROW).log_proba)


def test_the_default_is_no_leaf_and_still_a_number():
    model = jl.Logistic(l2=2.0)
    for each in (
        model,
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        replace(model, l1=0.0),
    ):
        assert jax.tree.leaves(each) == [2.0] and each.l1 == 0 and each == model
    assert b"Absent" not in pickle.dumps(model)
    assert_array_equal(model.l1 * jnp.ones(2), 0)


def test_a_subclasss_l1_is_the_lassos_or_is_refused():
    @dataclass(frozen=True)
    class Sparser(jl.Logistic):
        l1: float = 3.0

    class Smoothed(Sparser):
        def log_prior(self, params, data):
            return -self.l1 * jnp.sum(params.coef**2) / 2

    class Unannotated(jl.Logistic):
        l1 = 3.0

    expected = jl.fit(jl.Logistic(l1=3.0), *NARROW).params.coef
    assert_allclose(jl.fit(Sparser(), *NARROW).params.coef, expected)
    with pytest.raises(ValueError, match="give it another name"):
        jl.fit(Smoothed(), *NARROW)
    with pytest.raises(TypeError, match=r"Unannotated\.l1 is a plain class attribute"):
        jl.fit(Unannotated(), *NARROW)
