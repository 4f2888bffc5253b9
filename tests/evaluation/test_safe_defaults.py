"""What the verbs refuse to rank by, and what they say of a result that would mislead."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlin as jl
from jaxlin.families import Gamma, Gaussian, NegativeBinomial, Poisson

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
X = RNG.normal(size=(20, 1))
Y, BALANCED = 100 + 10 * X[:, 0] + 10 * RNG.normal(size=20), np.arange(20) % 2
FAMILIES = {"family": [Gaussian(), Gamma()]}

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid:jaxlin.FitWarning")


def test_a_dispersion_left_at_1_chooses_no_family():
    for model, grid in (
        (jl.GLM(), FAMILIES),
        (jl.GLM(), {"family": [Gaussian(90.0), Gamma()]}),
        (jl.Encoded(jl.GLM()), {"model": [jl.GLM(), jl.GLM(Gamma())]}),
    ):
        with pytest.raises(ValueError, match="units of y"):
            jl.sweep(model, X, Y, grid=grid)
        with pytest.raises(ValueError, match="squared_error"):
            jl.fit(jl.Tuned(model, grid), X, Y)
    assert jl.sweep(jl.GLM(), X, Y, grid={"family": [Gaussian(), Gaussian(90.0)]}).best_index == (
        1,
    )


def test_both_remedies_give_a_choice_that_is_free_of_the_units():
    def losses(y):
        by_error = jl.sweep(jl.GLM(l2=0.0), X, y, grid=FAMILIES, metric="squared_error")
        assert not {"log_loss", "deviance"} & set(by_error.to_dict())
        models = [jl.GLM(family, l2=0.0) for family in FAMILIES["family"]]
        tuned = [jl.tune(model, X, y, over="family.dispersion").model.family for model in models]
        by_loss = jl.sweep(jl.GLM(l2=0.0), X, y, grid={"family": tuned})
        return by_error.squared_error[0] / by_error.squared_error[1], np.diff(by_loss.log_loss)[0]

    assert_allclose(losses(Y), losses(Y / 100), atol=1e-5)


def test_a_comparison_leaves_out_what_differs_in_scale():
    def compare(*families):
        return jl.compare({n: jl.GLM(f, l2=0.0) for n, f in enumerate(families)}, X, np.round(Y))

    mixed = compare(Gaussian(), Gamma())
    assert "left at 1" in " ".join(repr(mixed).split()) and "log_loss - " not in repr(mixed)
    for result, metric in ((mixed, "deviance"), (mixed[0], "log_loss")):
        with pytest.raises(TypeError, match=f"no {metric} here, since"):
            getattr(result, metric)
    for families, expected in (
        ((Gaussian(90.0), Gamma(0.01)), {"log_loss"}),
        ((Poisson(), NegativeBinomial(0.1)), {"log_loss"}),
        ((NegativeBinomial(0.2), NegativeBinomial(0.1)), {"log_loss"}),
        ((Gaussian(), Gaussian(90.0)), {"log_loss", "deviance"}),
    ):
        assert {"log_loss", "deviance"} & set(compare(*families).to_dict()) == expected


def test_a_sweep_of_a_negative_binomials_dispersion_has_no_deviance():
    swept = jl.sweep(
        jl.GLM(NegativeBinomial()), X, np.round(Y), grid={"family.dispersion": [0.1, 5]}
    )
    assert {"log_loss", "deviance"} & set(swept.to_dict()) == {"log_loss"}


def test_a_report_prints_no_log_loss_at_a_dispersion_that_nobody_set():
    unset, given = (jl.report(jl.GLM(Gaussian(value)), X, Y) for value in (1.0, 90.0))
    assert "log_loss" not in repr(unset) and "log_loss" in repr(given)


def test_an_error_that_holding_out_makes_worse_than_chance_is_explained():
    def results(model, rows):
        return (
            jl.loo(model, rows, BALANCED),
            jl.sweep(model, rows, BALANCED, grid={"l2": [model.l2]}),
            jl.compare({"a": model}, rows, BALANCED),
            jl.permutation_test(KEY, model, rows, BALANCED, n_permutations=1),
            jl.report(model, rows, BALANCED),
        )

    heavy = results(jl.Logistic(l2=1e4), X)
    assert heavy[0].error == 1 and all("chance" in repr(each) for each in heavy)
    assert not any(
        "chance" in repr(each) for each in results(jl.Logistic(), X + 2 * BALANCED[:, None])
    )
    # An effect that is reversed between two groups is as wrong, for another reason.
    halves = np.arange(20) // 10
    reversed_ = jl.loo(
        jl.Logistic(), X + 9 * (halves == BALANCED)[:, None], BALANCED, groups=halves
    )
    assert reversed_.error == 1 and "chance" not in repr(reversed_)


def test_a_permutation_test_takes_the_larger_p_value_of_weights_that_stay_and_that_move():
    weights, orders = np.exp(2 * X[:, 0]), jl.permutations(KEY, BALANCED, 9)
    found = jl.permutation_test(
        KEY, jl.LDA(), X, BALANCED, weights=weights, n_permutations=9, metric="log_loss"
    )
    nulls = np.array(
        [
            [
                jl.loo(jl.LDA(), X, BALANCED[order], weights=w).log_loss
                for w in (weights, weights[order])
            ]
            for order in orders
        ]
    )
    counts = np.sum(nulls <= found.statistic, axis=0)
    assert counts[0] != counts[1] and found.p_value == (1 + counts.max()) / 10
    assert_allclose(found.null, nulls[:, counts.argmax()])


def test_weights_that_are_precisions_move_with_y_in_a_permutation_test():
    rng, weights = np.random.default_rng(1), np.geomspace(1, 1000, 20)
    p_values = [
        jl.permutation_test(
            KEY, jl.GLM(), X, rng.normal(size=20) / weights**0.5, weights=weights, n_permutations=9
        ).p_value
        for _ in range(12)
    ]
    assert stats.binomtest(p_values.count(0.1), 12, 0.1).pvalue > 0.05  # else nearly all are 0.1
