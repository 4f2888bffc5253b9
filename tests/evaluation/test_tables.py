"""How results print, and how they become data frames and tables in a notebook."""

from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import stats

import jaxlin as jl
from tests import reference

X, Y = reference.sample(24, 3, 2)
MARKUP = "<script>a & b</script>"

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid:jaxlin.FitWarning")


def test_no_standard_error_is_printed_unasked_and_every_print_points_to_report():
    swept = jl.sweep(jl.LDA(), X, Y, grid={"shrinkage": [0.1, 0.5]})
    both = jl.compare({"a": jl.LDA(), "b": jl.LDA(shrinkage=0.5)}, X, Y)
    curve = jl.learning_curve(jax.random.key(0), jl.LDA(), X, Y, sizes=[12], repeats=2)
    parts = swept.standard_error, both["a"], both.difference("a", "b")
    for result in (swept, both, *parts, curve, jl.pair_auc(jl.LDA(), X, Y)):
        shown = repr(result) + getattr(result, "_repr_html_", str)()
        assert "jl.report" in shown and "+/-" not in shown and "±" not in shown


def as_frame(result):
    """Both libraries must take the columns, and change no value."""
    columns = result.to_dict()
    for values in columns.values():
        assert type(values) is list and {type(v) for v in values} in ({str}, {float}, {int}, {bool})
    assert_equal(pl.DataFrame(columns).to_dict(as_series=False), columns)
    return pd.DataFrame(columns)


def cells(result):
    """The text of a notebook's table, which parses only if all markup in it is escaped."""
    root = ElementTree.fromstring(result._repr_html_())
    tags = {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert {each.tag for each in root.iter()} == tags
    return [[cell.text for cell in row] for row in root.iter("tr")]


def test_a_summarys_frame_holds_its_fields_and_its_names_as_text():
    rows = pd.DataFrame(X, columns=[MARKUP, 7, ("a", 1)])
    summary = jl.fit(jl.Logistic(l2=0), rows, Y).summary()
    frame = as_frame(summary)
    assert frame["column"].tolist() == ["(intercept)", MARKUP, "7", "('a', 1)"]
    for name in ("coef", "standard_error", "coef_per_sd", "odds_ratio", "p_value"):
        assert_allclose(frame[name], list(getattr(summary, name).values()))
    assert_allclose(frame[["low", "high"]], list(summary.interval.values()))
    assert_allclose(frame[["odds_ratio_low", "odds_ratio_high"]], np.exp(frame[["low", "high"]]))
    assert [row[0] for row in cells(summary)[1:]] == frame["column"].tolist()


def test_a_summarys_frame_has_every_class_and_row_and_nothing_withheld():
    rows, y = reference.sample(24, 25, 3)
    summary = jl.fit(jl.Logistic(), rows, np.array([MARKUP, "b", "c<"])[y]).summary()
    frame = as_frame(summary)
    assert list(frame) == ["class", "column", "coef", "coef_per_sd", "odds_ratio"]
    assert frame.set_index(["class", "column"])["coef"].to_dict() == summary.coef
    assert (
        len(frame) == 52 and len(cells(summary)) == 41 and "not shown: 12" in summary._repr_html_()
    )


def test_a_sweeps_frame_pairs_each_setting_with_its_metrics():
    grid = {"standardize": [False, True], "l2": np.geomspace(0.1, 10, 21)}
    swept = jl.sweep(jl.Logistic(), X, Y, grid=grid)
    frame = as_frame(swept)
    assert len(frame) == 42 and set(frame["status"]) == {"OK"} and len(cells(swept)) == 41
    row = frame.iloc[7]
    held = jl.loo(jl.Logistic(l2=row["l2"], standardize=bool(row["standardize"])), X, Y)
    assert_allclose(row["log_loss"], held.log_loss, rtol=1e-6)
    assert_allclose(row["log_loss_standard_error"], stats.sem(held.log_score), rtol=1e-5)
    assert cells(swept)[8][:2] == [f"{row['l2']:.4g}", "True"]
    assert "jl.report" in swept._repr_html_()


@dataclass(frozen=True)
class Awkward(jl.Model):
    """Its fields are named as a table's columns are."""

    log_loss: Any = 1.0
    status: Any = field(default=None, metadata={"static": True})

    def init(self, data):
        return jnp.zeros(())

    def fit(self, data):
        return data.weights @ data.y / (data.weights.sum() + jnp.sum(self.log_loss))

    def log_likelihood(self, params, data):
        return -((data.y - params) ** 2) / 2


def test_no_axis_replaces_a_metric_or_breaks_a_frame():
    grid = {"log_loss": [[1.0, 2.0], [2.0, 1.0]], "status": [MARKUP, (1, 2)]}
    swept = jl.sweep(Awkward(), X, X[:, 0], grid=grid)
    frame = as_frame(swept)
    assert frame["log_loss (setting)"].tolist() == ["[1.0, 2.0]"] * 2 + ["[2.0, 1.0]"] * 2
    assert frame["status (setting)"].tolist() == [MARKUP, "(1, 2)"] * 2
    assert list(frame)[2:] == ["log_loss", "log_loss_standard_error", "status"]
    assert_allclose(frame["log_loss"], swept.log_loss.ravel())
    assert cells(swept)[1][1] == MARKUP


def test_models_on_an_axis_are_text():
    models = [jl.LDA(), jl.GaussianNB()]
    swept = jl.sweep(jl.OneVsRest(jl.LDA()), X, Y, grid={"model": models}, metric="error")
    assert as_frame(swept)["model"].tolist() == list(map(str, models))
    assert [row[0] for row in cells(swept)[1:]] == list(map(str, models))


def test_a_stacked_or_traced_sweep_says_why_it_has_no_table():
    swept = jl.sweep(jl.LDA(), X, Y, grid={"shrinkage": [0.1, 0.5]})
    stacked = jax.tree.map(lambda each: np.stack([each, each]), swept)
    assert "stacked" in stacked._repr_html_()
    with pytest.raises(ValueError, match="stacks sweeps"):
        stacked.to_dict()
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(jl.Sweep.to_dict, swept)


def test_a_comparisons_frame_has_paired_differences_and_names_as_text():
    models = {MARKUP: jl.LDA(), 2: jl.LDA(shrinkage=0.5), ("a", 1): jl.LDA(shrinkage=0.9)}
    both = jl.compare(models, X, Y)
    frame = as_frame(both)
    assert frame["model"].tolist() == [MARKUP, "2", "('a', 1)"] == [r[0] for r in cells(both)[1:]]
    losses = np.array([-jl.loo(model, X, Y).log_score for model in models.values()])
    for column, each in (("log_loss", losses), ("log_loss_difference", losses - losses[0])):
        assert_allclose(frame[column], each.mean(axis=1))
        assert_allclose(frame[f"{column}_standard_error"], stats.sem(each, axis=1))
    assert "jl.report" in both._repr_html_()


def test_a_users_predict_gives_its_metrics_to_a_table():
    class Predicting(Awkward):
        def predict(self, params, X):
            return jnp.full(len(X), params)

    y = X[:, 0]
    both = jl.compare({"own": Predicting(), "glm": jl.GLM()}, X, y)
    assert_allclose(as_frame(both)["squared_error"][0], np.mean((y - (y.sum() - y) / len(y)) ** 2))
    assert "squared_error" in cells(both)[0]
