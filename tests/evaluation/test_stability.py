import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import f_classif
from sklearn.linear_model import Lasso

import jaxlin as jl
from jaxlin.evaluation._common._arguments import generator, read_arguments
from jaxlin.evaluation._evidence._halves import read_halves

KEY = jax.random.key(0)
Y = (np.arange(40) < 15).astype(int)
X = np.random.default_rng(0).normal(size=(40, 200)) + 3 * np.outer(Y, np.arange(200) < 2)
Z = X[:, 2] + X[:, 3]
TOP = jl.SelectFeatures(jl.GaussianNB(), k=5)


def halves_of(model, y, count, **options):
    halves, rng = read_halves(read_arguments(model, X, y, **options)[1]), generator(KEY)
    return np.array([halves.rows_in(halves.draw(rng)) for _ in range(count)])


def test_the_frequencies_are_those_of_anova_on_the_halves_alone():
    found = jl.stability(KEY, TOP, X, Y, repeats=20)
    tops = [np.argsort(-f_classif(X[half], Y[half])[0])[:5] for half in halves_of(TOP, Y, 20)]
    assert_allclose(found.frequency, np.bincount(np.ravel(tops), minlength=200) / 20)
    assert repr(found).splitlines()[2].split() == ["x0", "1.00"]


def test_on_shuffled_labels_no_feature_looks_stable():
    for order in jl.permutations(KEY, Y, 3):
        frequency = jl.stability(KEY, TOP, X, Y[order], repeats=50).frequency
        assert frequency.max() < 0.8 and np.sum(frequency > 0.5) <= 2


def test_a_lasso_keeps_its_strength_on_a_half_and_one_that_selects_nothing_is_refused():
    model, rows = jl.GLM(l1=10.0, l2=0.0), X[:, :6]
    found = jl.stability(KEY, model, rows, Z, repeats=6)
    lasso = Lasso(alpha=10 / 40, tol=1e-12)  # its loss is a mean, so this holds for any rows
    used = [lasso.fit(rows[half], Z[half]).coef_ != 0 for half in halves_of(model, Z, 6)]
    assert_allclose(found.frequency, np.mean(used, axis=0))
    with pytest.raises(ValueError, match="None of 2 halves selects any feature"):
        jl.stability(KEY, jl.GLM(l1=1e4, l2=0.0), rows, Z, repeats=2)


def test_halves_are_stratified_take_whole_groups_and_give_each_an_even_chance():
    halves = halves_of(TOP, Y, 400, weights=np.arange(40) != 39)
    assert set(halves[:, :15].sum(axis=1)) == {7, 8} and set(halves[:, 15:].sum(axis=1)) == {12}
    assert not halves[:, 39].any() and np.abs(halves[:, :39].mean(axis=0) - 0.5).max() < 0.1
    by_group = halves_of(TOP, Y, 50, groups=np.arange(40) // 5).reshape(50, 8, 5)
    assert np.all(by_group == by_group[..., :1])
    assert set(by_group[:, :3, 0].sum(axis=1)) == {1, 2} and np.all(by_group.sum(axis=(1, 2)) == 20)


def test_names_pass_through_wrappers_and_a_choice():
    frame = pd.DataFrame({"noise": X[:, 9], "stage": np.where(X[:, 0] > 1.5, "late", "early")})
    tuned = jl.Tuned(jl.SelectFeatures(jl.GaussianNB(), k=1), {"model.var_smoothing": [0.1, 1.0]})
    found = jl.stability(KEY, jl.Encoded(tuned), frame, Y, repeats=3)
    assert dict(zip(found.features, found.frequency, strict=True)) == {"noise": 0, "stage=late": 1}


def test_flagged_halves_are_left_out_with_a_warning():
    # The first column marks the class, but for row 0. So LDA is singular in a half without it.
    rows = np.column_stack([np.where(np.arange(40) == 0, 0.9, Y), X[:, 9]])
    model = jl.SelectFeatures(jl.LDA(), k=1)
    with pytest.warns(jl.FitWarning, match="SINGULAR in . of 9 halves.*\n.*x0.*\n.*of the other"):
        found = jl.stability(KEY, model, rows, Y, repeats=9)
    assert np.array_equal(found.status == 0, halves_of(model, Y, 9)[:, 0])
    assert found.frequency.tolist() == [1, 0] and "of 9 halves" in repr(found).splitlines()[0]


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (jl.Logistic(), Y, {}, "selects no features"),
        (jl.Logistic(l1=0), Y, {}, "selects no features"),
        (jl.PrincipalComponents(jl.Logistic(l1=1.0), k=2), Y, {}, "selects no features"),
        (TOP, np.arange(40) == 3, {}, "class True is in a single row"),
        (TOP, Y, {"groups": np.arange(40) % 3}, "3 group.s. of positive weight"),
        (TOP, Y, {"repeats": 0}, "repeats must be"),
    ],
)
def test_what_cannot_be_counted_is_refused(model, y, options, message):
    with pytest.raises(ValueError, match=message):
        jl.stability(KEY, model, X, y, **options)
