"""Each experiment's script, on small simulated data."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import jaxlin as jl
from benchmarks import (
    brain,
    experiment,
    ng_jordan,
    ng_jordan_panels,
    optimizers,
    sample_complexity,
    text,
)
from benchmarks.separating_planes import random_plane
from tests import reference


def written(script, results, folder):
    """The JSON, after checking that the figure came with it."""
    experiment.write(folder / "result", results, script.draw(results))
    assert (folder / "result.png").read_bytes().startswith(b"\x89PNG")
    return json.loads((folder / "result.json").read_text())


def test_a_script_names_the_files_that_it_lacks(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["brain", "--data", str(tmp_path)])
    with pytest.raises(SystemExit):
        experiment.main("brain", None, brain.run, brain.draw, ["haxby_slice.npz"])
    assert "lacks haxby_slice.npz" in capsys.readouterr().err


def test_random_planes_are_distributed_as_those_that_rejection_keeps():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(5, 3)), np.array([0, 1, 0, 1, 1])
    X[:, 0] += 0.7 * y
    tries = rng.normal(size=(1_000_000, 4))
    kept = tries[np.all((2 * y - 1) * (tries[:, :3] @ X.T + tries[:, 3:]) > 0, axis=1)]
    start = jl.Linear(coef=kept[0, :3], intercept=kept[0, 3])
    keys = jax.random.split(jax.random.key(0), 3000)
    planes = jax.vmap(lambda key: random_plane(key, start, X, y, 15))(keys)
    drawn = np.column_stack([planes.coef, planes.intercept])
    assert np.all((2 * y - 1) * (drawn[:, :3] @ X.T + drawn[:, 3:]) > 0)
    ours, theirs = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (drawn, kept))
    assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.025)
    assert_allclose(ours.std(axis=0), theirs.std(axis=0), atol=0.025)


def test_a_panel_counts_a_gap_as_a_category_and_drops_constant_columns():
    table = pd.DataFrame({"a": list("xyx"), "b": ["u", None, "v"], "c": "z", "target": list("pqp")})
    panel = ng_jordan_panels.discrete(table)
    assert panel.levels == (2, 3)
    assert_array_equal(panel.design, [[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 1, 0]])


def test_the_training_sets_taken_as_separable_are_so_by_a_linear_program():
    X, y = reference.sample(200, 3, 2)
    rng = np.random.default_rng(0)
    rows = np.array([ng_jordan.draw_rows(rng, y, 12) for _ in range(40)])
    planes, _, facts = ng_jordan.fit_planes(rng, X[rows], y[rows], np.ones(12, bool))
    expected = np.array([jl.is_separable(X[each], y[each]) for each in rows])
    scores = np.einsum("smd,sd->sm", X[rows], planes.coef) + planes.intercept[:, None]
    found = np.all((scores > 0) == y[rows], axis=1)
    assert_array_equal(found, expected)
    assert 0 < facts["separable"] == found.mean() < 1


def test_a_panels_curves_fall_towards_the_least_possible_error(tmp_path):
    population = sample_complexity.Population(np.full(3, 0.6), np.zeros(3))
    X, y = population.sample(np.random.default_rng(0), 3000)
    panel = ng_jordan_panels.continuous(pd.DataFrame(X).assign(target=y))
    ours = ng_jordan.run_panel(panel, [2, 100], 40)
    paper = pd.DataFrame({"naive_bayes_error": [0.3, 0.2], "logistic_error": [0.4, 0.1]})
    found = written(ng_jordan, {"simulated": ng_jordan.compared(ours, paper)}, tmp_path)[
        "simulated"
    ]
    for curve in ng_jordan.CURVES:
        assert found[curve][0] > 0.25
        assert found[curve][1] == pytest.approx(population.limit("logistic") + 0.01, abs=0.02)
    assert found["published"]["leaders"] == ["NB", "LR"]
    assert_allclose(found["distance"]["logistic"], np.abs(ours["logistic"] - [0.4, 0.1]).mean())


def test_a_populations_error_is_that_of_a_large_sample():
    population = sample_complexity.Population(np.array([0.5, 0.0, 1.0]), np.array([1.0, 2.0, 0.0]))
    X, y = population.sample(np.random.default_rng(0), 200_000)
    coef = np.array([1.0, -0.3, 0.2])
    assert_allclose(population.error(coef, 0.4), np.mean((X @ coef + 0.4 > 0) != y), atol=0.004)


def test_logistic_regression_needs_more_rows_and_wins_where_features_are_correlated(tmp_path):
    needed = {key: [count] for key, count in sample_complexity.needs(32, 100_000).items()}
    assert needed["logistic"][0] > 2 * needed["naive Bayes"][0]
    population = sample_complexity.Population(np.repeat([0.5, 0.0], 5), np.ones(10))
    ample = sample_complexity.limits(population, [500], 4, 5000)
    results = {"features": [32], "needed": needed, "ample": {"a": ample, "b": ample}}
    found = written(sample_complexity, results, tmp_path)["ample"]["a"]
    assert found["error"]["logistic"][0] < found["error"]["naive Bayes"][0] - 0.05
    for name, limit in found["limit"].items():
        assert found["error"][name][0] == pytest.approx(limit, abs=0.025)


def test_the_optimizers_script_finds_newton_quickest_and_large_steps_diverging(tmp_path):
    X, y = reference.sample(40, 2, 2)
    table = optimizers.run_table(X, y, {"one fit": 20, "all refits": 8}, n_rates=1, seconds=0)
    steps = optimizers.sweep_rates(X, y, np.array([1e-4, 0.1, 3.0]))
    found = written(optimizers, {"tables": {"simulated": table}, "step_sizes": steps}, tmp_path)
    for job in optimizers.STEPS:
        traces = found["tables"]["simulated"][job]
        assert len(traces) == 7 and traces["Newton"]["gap"][-1] < 1e-6
        assert len(traces["Newton"]["gap"]) == min(len(each["gap"]) for each in traces.values())
    assert found["step_sizes"]["status"] == [jl.Status.MAX_STEPS, 0, jl.Status.DIVERGED]


@pytest.mark.filterwarnings("ignore:.*edge:jaxlin.FitWarning")
def test_the_text_script_counts_the_misses_of_refits_and_filters_spam(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(45) % 3
    X = scipy.sparse.csr_matrix(rng.poisson(rng.gamma(2, 0.2, (3, 30))[y]))
    words = np.array(["free prize claim urgent call now", "see you late at six now"])
    messages = [" ".join(rng.choice(words[row % 2].split(), 5)) for row in range(60)]
    table = pd.DataFrame({"text": messages, "target": ["spam", "ham"] * 30})
    results = {"posts": text.newsgroups(X, y, np.arange(45) >= 30), "sms": text.spam_filter(table)}
    found = written(text, results, tmp_path)
    right = cross_val_score(MultinomialNB(alpha=0.1), X, y, cv=LeaveOneOut())
    assert 0 < found["posts"]["misses"]["0.1"] == np.sum(right == 0)
    assert list(found["sms"]["examples"].values()) == ["spam", "ham"]


def test_the_brain_script_decodes_as_a_pipeline_does(tmp_path, monkeypatch):
    monkeypatch.setattr(brain, "MODELS", {"LDA": jl.SelectFeatures(jl.LDA(), k=4)})
    rng = np.random.default_rng(0)
    codes, runs = np.tile(np.repeat([0, 1, 2], 4), 6), np.repeat(np.arange(6), 12)
    X = rng.normal(size=(72, 12)) + np.eye(12)[codes] * 2 + 100 * runs[:, None]
    scans = brain.Scans.of(X, np.array(["cat", "face", "house"])[codes], runs)
    assert len(set(scans.blocks)) == 18
    results = brain.analyse(scans, np.argwhere(np.ones((3, 4))), 19)
    found = written(brain, results, tmp_path)["models"]["LDA"]
    pair = scans.showing(["cat", "house"])
    peer = make_pipeline(SelectKBest(k=4), LinearDiscriminantAnalysis(solver="lsqr"))
    right = cross_val_score(peer, pair.X, pair.y, groups=pair.runs, cv=LeaveOneGroupOut())
    assert_allclose(found["accuracy"][2][0], right.mean())
    assert found["all"]["p_value"] == 0.05
    assert np.argmax(results["means"].reshape(3, -1), axis=1).tolist() == [0, 1, 2]
