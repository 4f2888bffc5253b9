"""The names that features keep through every step."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin.basis import RBF, Columns, Fourier, Identity, Norm, Polynomial, Spline
from tests import reference

X, Y = reference.sample(24, 2)
FRAME = pd.DataFrame({"age": X[:, 0], "stage": ["I", "II", "III"] * 8, "dose": X[:, 1]})
NUMBERS = FRAME[["age", "dose"]]


@pytest.mark.parametrize(
    ("basis", "names"),
    [
        (Polynomial(degree=2), "age|dose|age^2|age*dose|dose^2"),
        (Norm() + Identity() + Columns("age"), "norm(age, dose)|age|dose|age (2)"),
        (Columns(1, Fourier(frequencies=2) + abs), "cos(dose)[1]|sin(dose)[1]|abs(dose)"),
        (RBF(centers=X[:2], width=1), "rbf(age, dose)[1]|rbf(age, dose)[2]"),
        (Spline(knots=[[0, 1], [-1, 0, 1]]), "age[1]|dose[1]|dose[2]"),
    ],
)
def test_a_basis_names_its_features(basis, names):
    fitted = jl.fit(jl.WithBasis(jl.GaussianNB(), basis), NUMBERS, Y)
    assert "|".join(fitted.features) == names


def test_names_pass_through_every_step():
    terms = Columns("stage") + Columns("age", Spline(knots=[-1, 0, 1]))
    model = jl.Encoded(jl.WithBasis(jl.SelectFeatures(jl.Logistic(), k=2), terms))
    fitted = jl.fit(model, FRAME, Y)
    by_hand = np.column_stack(
        [FRAME["stage"] == "II", FRAME["stage"] == "III", Spline(knots=[-1, 0, 1])(X[:, 0])]
    )
    plain = jl.fit(model.model.model, by_hand, Y)
    names = np.array(["stage=II", "stage=III", "age[1]", "age[2]"])[plain.params.selected]
    coef = pickle.loads(pickle.dumps(fitted.summary())).coef
    assert list(coef)[1:] == list(fitted.features) == list(names)
    for name, key in zip(names, plain.features, strict=True):
        assert_allclose(coef[name], plain.summary().coef[key])
        assert key not in coef


def test_a_column_is_not_confused_with_the_feature_at_its_position():
    fitted = jl.fit(jl.WithBasis(jl.GLM(l2=0), Columns([1, 0])), X, 3 * X[:, 1])
    assert fitted.features == ("x1", "x0")
    assert_allclose([fitted.summary().coef[key] for key in ("x0", "x1")], [0, 3], atol=1e-12)


def test_a_setting_within_a_basis_may_go_by_the_features_names():
    fits = [
        jl.fit(jl.WithBasis(jl.Logistic(l2=l2), Columns([1, 0])), NUMBERS, Y)
        for l2 in ([1, 9], {"age": 9, "dose": 1}, {"x1": 9, "x0": 1})
    ]
    assert_allclose([fitted.params.coef for fitted in fits[1:]], [fits[0].params.coef] * 2)


def test_a_choice_and_one_versus_fits_pass_the_names_on():
    squared = jl.WithBasis(jl.GaussianNB(), Columns("dose", Polynomial(degree=2)))
    for model in (jl.OneVsRest(squared), jl.Tuned(squared, {"basis.basis.degree": [2]})):
        assert jl.fit(model, NUMBERS, Y).features == ("dose", "dose^2")
    with pytest.raises(TypeError, match="different features"):
        _ = jl.fit(
            jl.OneVsRest(jl.SelectFeatures(jl.GaussianNB(), 1)), np.eye(3), [0, 1, 2]
        ).features
