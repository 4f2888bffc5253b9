import pickle
import time
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import jaxlin as jl
from tests import reference, user_models

pytestmark = pytest.mark.slow
X, Y = reference.sample(24, 3, 2)
KEY = jax.random.key(0)
SGD = {"sgd": optax.sgd(0.02)}


def gaps(model, X=X, y=Y, optimizers=SGD, max_steps=6, **options):
    options = {"optimizers": optimizers, "max_steps": max_steps, **options}
    return jl.compare_optimizers(model, X, y, **options)[next(iter(optimizers))].gap


def descent_by_hand(X, y, rates):
    design, penalty = np.column_stack([np.ones(len(X)), X]), np.append(0, np.ones(X.shape[1]))

    def value(w):
        return np.logaddexp(0, (1 - 2 * y) * (design @ w)).sum() + penalty @ w**2 / 2

    def slope(w):
        return design.T @ (expit(design @ w) - y) + penalty * w

    path = [np.zeros(len(penalty))]
    for rate in rates:
        path.append(path[-1] - rate * slope(path[-1]))
    return np.array([value(w) for w in path]) - minimize(value, path[0], jac=slope, tol=1e-10).fun


def test_a_schedule_gives_the_gaps_of_descent_written_by_hand():
    falling = {"falling": optax.sgd(lambda step: 0.05 / (1 + step))}
    expected = descent_by_hand(X, Y, 0.05 / np.arange(1, 7))
    assert_allclose(gaps(jl.Logistic(), optimizers=falling), expected, atol=1e-9)


@pytest.mark.parametrize("groups", [None, np.arange(67) % 5])
def test_all_refits_have_the_largest_gap_of_those_on_deleted_rows(groups):
    X, y = reference.sample(67, 2, 2)  # more than a block, and no multiple of one
    folds = np.arange(67) if groups is None else groups
    each = [descent_by_hand(X[folds != f], y[folds != f], [0.02] * 6) for f in set(folds)]
    found = gaps(jl.Logistic(), X, y, groups=groups, leave_one_out=True)
    assert_allclose(found, np.max(each, axis=0), atol=1e-9)


def test_each_optimizer_stops_at_tol_and_only_divergence_warns():
    optimizers = {
        "newton": jl.optim.newton(),
        "cg": jl.optim.conjugate_gradient(),
        "lbfgs": optax.lbfgs(),
        "search": optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20)),
        "slow": optax.sgd(1e-4),
        "wild": optax.sgd(30.0),
    }
    with pytest.warns(jl.FitWarning, match="^For 'wild', DIVERGED[^\n]*$"):
        race = jl.compare_optimizers(jl.Logistic(), X, Y, optimizers=optimizers, max_steps=300)
    assert race.names == tuple(optimizers)
    assert race.status.tolist() == [0, 0, 0, 0, jl.Status.MAX_STEPS, jl.Status.DIVERGED]
    for trace in (race[name] for name in race.names[:4]):
        assert trace.gap[-1] <= 1e-6 < trace.gap[:-1].min()
    assert race["newton"].steps < race["lbfgs"].steps < race["slow"].steps == 300
    assert race["wild"].steps < 300 and not np.isfinite(race["wild"].gap[-1])
    for trace in (race[name] for name in race.names):
        assert trace.seconds.shape == trace.gap.shape
        assert trace.seconds[0] == 0 < trace.seconds[1] and np.all(np.diff(trace.seconds) >= 0)
    assert "MAX_STEPS" in repr(race) and repr(pickle.loads(pickle.dumps(race))) == repr(race)
    with pytest.raises(KeyError, match="newton"):
        race["adam"]


def test_seconds_count_the_steps_and_not_the_compiling(monkeypatch):
    """On a clock that only the optimizer moves."""
    clock = [0.0]

    def tick():
        clock[0] += 0.01

    def update(updates, state, params=None):
        clock[0] += 100
        jax.debug.callback(tick)
        return jax.tree.map(lambda each: -1e-3 * each, updates), state

    slow = {"slow": optax.GradientTransformation(optax.identity().init, update)}
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    trace = jl.compare_optimizers(jl.Logistic(), X, Y, optimizers=slow, max_steps=37)["slow"]
    assert_allclose(trace.seconds, 0.01 * np.arange(38))
    assert trace.compile_seconds >= 100


def test_an_epoch_uses_each_row_of_positive_weight_once():
    """Steps of 1 / (n t) keep the mean of all rows seen, which is the optimum after an epoch."""
    weights = np.where(np.arange(24) < 4, 0.0, 1.0)
    running_mean = {"mean": optax.sgd(lambda step: 1 / (20 * (step + 1.0)))}
    options = {"weights": weights, "batch_size": 5, "tol": 0, "max_steps": 8}
    first, second = (
        gaps(user_models.Normal(), X + 9, None, running_mean, key=key, **options)
        for key in jax.random.split(KEY)
    )
    assert np.all(first[1:4] > 1e-3) and abs(first[4]) < 1e-10
    assert not np.allclose(first[1:4], second[1:4])


def test_epochs_differ_and_a_key_gives_all_optimizers_the_same_batches():
    jump = {"first": optax.sgd(1 / 24), "second": optax.sgd(1 / 24)}  # to the batch's mean
    race = jl.compare_optimizers(
        user_models.Normal(), X, optimizers=jump, batch_size=7, key=KEY, max_steps=9
    )
    assert_allclose(race["first"].gap, race["second"].gap, rtol=1e-9)
    assert len(set(race["first"].gap.round(9))) == 10


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_minibatches_estimate_the_gradient_of_all_rows_without_bias(leave_one_out):
    """Neither the class weights nor the scaling may come from the batch."""
    model, weights = jl.Logistic(standardize=True, balanced=True), np.linspace(0.5, 2, 24)
    options = {"weights": weights, "leave_one_out": leave_one_out}
    by_epoch = {"epoch": optax.MultiSteps(optax.sgd(0.02), 8)}
    found = gaps(model, optimizers=by_epoch, batch_size=3, key=KEY, max_steps=24, **options)
    assert_allclose(found[::8], gaps(model, max_steps=3, **options), atol=1e-9)


@pytest.mark.parametrize(
    "model", [jl.Logistic(), jl.SelectFeatures(jl.Logistic(), k=2), jl.MultinomialNB()]
)
def test_sparse_minibatches_equal_dense_ones(model):
    counts = np.round(np.maximum(X, 0) * 2)
    counts[[0, 7, 23]] = 0
    options = {"batch_size": 5, "key": KEY, "max_steps": 12}
    found = gaps(model, scipy.sparse.csc_array(counts), **options)
    assert_allclose(found, gaps(model, counts, **options), atol=1e-9)


@pytest.mark.parametrize("model", [jl.GaussianNB(), jl.LDA(), jl.Firth(), user_models.Probit()])
def test_an_optimizer_reaches_any_models_own_fit(model):
    found = gaps(model, optimizers={"lbfgs": optax.lbfgs()}, max_steps=200)
    assert found[0] > 0.1 and abs(found[-1]) <= 1e-6


def test_wrappers_give_the_gaps_of_the_model_within():
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "b", "a")})
    model = jl.Encoded(jl.WithBasis(jl.Logistic(), jl.basis.Identity() + jl.basis.Sum()))
    columns = np.column_stack([X[:, 0], X[:, 1] > 0, X[:, 0] + (X[:, 1] > 0)])
    assert_allclose(gaps(model, frame), descent_by_hand(columns, Y, [0.02] * 6), atol=1e-9)


def test_each_rate_has_the_gaps_of_descent_by_hand_beside_one_that_diverges():
    rates, both = [0.01, 1e200, 0.1, 0.05], {"sgd": optax.sgd, "newton": jl.optim.newton()}
    race = jl.compare_optimizers(
        jl.Logistic(), X, Y, optimizers=both, learning_rates=rates, max_steps=6
    )
    sgd, newton = race["sgd"], race["newton"]
    expected = np.array([descent_by_hand(X, Y, [rates[k]] * 6) for k in (0, 2, 3)])
    assert_allclose(sgd.gaps[[0, 2, 3], 0], expected, atol=1e-9)
    assert sgd.statuses[:, 0].tolist() == [1, jl.Status.DIVERGED, 1, 1]
    assert expected[:, -1].argmin() == 1 and sgd.learning_rate == 0.1
    assert_allclose(sgd.gap, expected[1], atol=1e-9)
    assert newton.learning_rate is None and newton.gaps.shape == (1, 1, newton.steps + 1)
    assert "best rate" in repr(race) and "best rate of" not in repr(race)


def test_of_rates_that_arrive_the_first_to_do_so_is_best():
    """On this bowl, a rate of 1 / 24 arrives in one step."""
    options = {"optimizers": {"sgd": optax.sgd}, "learning_rates": [1 / 48, 1 / 30, 1 / 24]}
    race = jl.compare_optimizers(user_models.Normal(), X, **options)
    assert (race["sgd"].learning_rate, race["sgd"].steps) == (1 / 24, 1)
    assert not race["sgd"].statuses.any() and "best rate of 'sgd'" in repr(race)


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_a_seed_gives_the_same_run_whatever_runs_beside_it(leave_one_out):
    options = {"batch_size": 5, "key": KEY, "max_steps": 9, "leave_one_out": leave_one_out}
    many = {"optimizers": {"a": optax.adam}, "learning_rates": [0.3, 0.03], "repeats": 3}
    trace = jl.compare_optimizers(jl.Logistic(), X, Y, **many, **options)["a"]
    alone = gaps(jl.Logistic(), optimizers={"a": optax.adam(0.03)}, **options)
    assert_allclose(trace.gaps[1, 0], alone, atol=1e-10)
    assert len(set(trace.gaps[..., -1].ravel())) == 6
    best = np.median(trace.gaps[..., -1], axis=1).argmin()
    assert_allclose(trace.gap, np.median(trace.gaps[best], axis=0))


def test_minibatches_are_judged_where_they_end_and_not_at_a_lucky_dip():
    running_mean = {"mean": optax.sgd(lambda step: 1 / (24 * (step + 1.0)))}
    options = {"optimizers": running_mean, "batch_size": 6, "key": KEY, "max_steps": 6}
    trace = jl.compare_optimizers(user_models.Normal(), X + 9, **options)["mean"]
    assert abs(trace.gap[4]) < 1e-10 and trace.gap[6] > 1e-3
    assert trace.status == jl.Status.MAX_STEPS


@pytest.mark.parametrize("model", [jl.Logistic(), jl.SelectFeatures(jl.Logistic(), k=2)])
def test_runs_start_from_init(model):
    assert_allclose(gaps(model, init=jl.fit(model, X, Y).params), [0], atol=1e-9)


def test_a_new_key_or_rate_compiles_nothing_but_a_changed_schedule_is_seen(compiled):
    scale = [1.0]
    options = {"optimizers": {"a": lambda rate: optax.sgd(scale[0] * rate)}, "batch_size": 24}
    gaps(jl.Logistic(), learning_rates=[0.03], key=KEY, **options)
    key = jax.random.key(1)
    compiled.clear()
    gaps(jl.Logistic(), learning_rates=[0.02], key=key, **options)
    assert "jit(_advance)" not in compiled
    scale[0] = 0.5
    found = gaps(jl.Logistic(), learning_rates=[0.02], key=key, **options)
    assert_allclose(found, descent_by_hand(X, Y, [0.01] * 6), atol=1e-9)
    assert compiled.count("jit(_advance)") == 1


@dataclass(frozen=True)
class Centring(user_models.Normal):
    def log_likelihood(self, params, data):
        centred = data.X - (data.weights @ data.X / data.weights.sum())[None]
        return -jnp.sum((centred - params[None]) ** 2, axis=1)


@dataclass(frozen=True)
class TwoWells(jl.Model):
    def init(self, data):
        return jnp.array(1.2)

    def log_likelihood(self, params, data):
        return jnp.full(len(data.weights), -((params**2 - 1) ** 2) - params / 4) / 24


def test_a_lower_minimum_than_the_models_own_is_reported():
    with pytest.warns(jl.FitWarning, match="'leap' went 0.[0-9]+ below"):
        assert gaps(TwoWells(), y=None, optimizers={"leap": optax.sgd(0.93)}, max_steps=1)[1] < 0


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jl.Logistic(), {"optimizers": {"a": optax.adam}}, "must be an optax optimizer"),
        (jl.Logistic(), {"optimizers": {"a": None}}, "newton"),
        (jl.Logistic(), {"optimizers": [optax.adam(1)]}, "must be a dict"),
        (jl.Logistic(), {"batch_size": 4}, "key must be a JAX key"),
        (jl.Logistic(), {"batch_size": 0, "key": KEY}, "batch_size must be an integer"),
        (jl.Logistic(), {"batch_size": 25, "key": KEY}, "only 24 rows"),
        (jl.Logistic(), {"repeats": 3}, "without batch_size"),
        (jl.Logistic(), {"learning_rates": [0.1]}, "has its rate already"),
        (jl.Logistic(), {"learning_rates": [0.1, -1], "optimizers": {"a": optax.sgd}}, "above 0"),
        (jl.Logistic(), {"learning_rates": [], "optimizers": {"a": optax.sgd}}, "list of numbers"),
        (jl.Logistic(), {"learning_rates": [1], "optimizers": {"a": abs}}, "must give an optax"),
        (jl.Logistic(), {"init": np.zeros(4)}, "init must be params"),
        (jl.Logistic(l2=0), {"y": X[:, 0] > 0}, "no optimum.*SEPARATED"),
        (jl.LDA(shrinkage=0.1), {}, "shrinkage"),
        (jl.OneVsOne(jl.Logistic()), {}, "Pass the model within"),
        (Centring(), {"y": None, "batch_size": 4, "key": KEY}, "depends on other rows"),
    ],
)
def test_what_cannot_be_compared_is_refused(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jl.compare_optimizers(model, X, **{"y": Y, "optimizers": SGD} | options)
