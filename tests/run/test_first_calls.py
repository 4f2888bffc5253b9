"""What a short script on small data does, it does without the compiler."""

import itertools
import os
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from jaxlin import sklearn as drop_in
from jaxlin._run import program
from jaxlin._run.mode import VARIABLE
from jaxlin.evaluation._common import _runs
from jaxlin.models import fisher, gaussian, logistic, naive_bayes, poisson
from tests import reference, user_models
from tests.stored import samples

pytestmark = pytest.mark.on_cpu
ROOT = Path(__file__).parent.parent.parent
X, Y = reference.sample(23, 3)  # a shape that no other test has compiled
COUNTS = np.round(np.abs(X))
KEY = jax.random.key(0)

COUNTING = """
import jax
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
{example}
for _ in range(2):
    print(sum(name.endswith("backend_compile_duration") for name in events))
    jax.jit(abs)(1)
"""


def test_the_readmes_example_compiles_nothing():
    example = (ROOT / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
    command = [sys.executable, "-c", COUNTING.format(example=example)]
    ran = subprocess.run(command, env=os.environ | {VARIABLE: ""}, capture_output=True, text=True)
    assert "log loss 0.0759" in ran.stdout and ran.stdout.split()[-2:] == ["0", "1"], ran.stderr


def test_the_clock_does_not_decide_where_a_long_job_comes_to_compile(compiled, monkeypatch):
    def null(seconds_per_reading):
        program._accounts.cache_clear()
        clock = itertools.count(step=seconds_per_reading)
        monkeypatch.setattr(_runs, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
        with jl.compilation("auto"):
            model, options = jl.GaussianNB(), {"n_permutations": 2000, "metric": "log_loss"}
            return jl.permutation_test(KEY, model, X[1:], Y[1:], **options).null.tobytes()

    assert null(1e-6) == null(0.1)
    assert compiled == ["jit(spread)"] * 2


def linear_functions():
    linear = jl.fit(jl.LDA(), X, np.arange(23) % 3).linear
    line = linear.boundary(0, 2)
    reference_form = logistic.to_reference(linear)
    return (
        *(linear.predict(X), line.signed_distance(X), line.project(X)),
        *(logistic.from_reference(reference_form), logistic.log_likelihood(line, X, Y)),
        jl.fit(jl.QDA(), X, Y).quadratic.scores(X),
    )


def formulas():
    gamma = poisson.posterior(jl.Gamma(shape=2, rate=1), COUNTS[:, 0])
    normal, bayes = gaussian.mle(X), jl.MultinomialNB()
    return (
        *(poisson.mle(COUNTS[:, 0]), gamma.mean, gamma.mode, gamma.quantile([0.1, 0.9])),
        *(gamma.log_prob(1), normal.log_prob(X[0]), gaussian.mean_posterior(normal, 1, X)),
        *(fisher.direction(X, Y), fisher.projection(X, Y, 1), fisher.criterion(X[0], X, Y)),
        naive_bayes.log_joint(bayes, naive_bayes.estimate(bayes, COUNTS, Y), COUNTS),
        jl.basis.Polynomial(degree=2)(X),
    )


def scikit_learn():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    return (
        drop_in.cross_val_predict(pipeline, X, Y, cv=LeaveOneOut(), method="predict_proba"),
        drop_in.cross_val_score(LinearDiscriminantAnalysis(), X, Y, cv=3),
        drop_in.Classifier(jl.Logistic()).fit(X, Y).score(X, Y),
    )


def regression():
    model, counts, offset = jl.GLM(jl.families.Poisson()), COUNTS[:, 0], X[:, 0] / 3
    fitted = jl.fit(model, X, counts, offset=offset)
    return (
        *(fitted.predict(X, offset=offset), fitted.log_score(X, counts, offset=offset)),
        *(fitted.summary(), jl.loo(model, X[:, :0], counts), jl.loo(jl.GLM(), X.T, X[0])),
        jl.prediction_interval(model, X, counts, new=X[:2]),
        jl.loo(user_models.ConvexCounts(), X, counts),
    )


SCRIPTS = {
    "folds": lambda: jl.loo(jl.Logistic(), X, Y, groups=jl.kfold(KEY, Y, 5)),
    "refits": lambda: jl.loo(jl.Logistic(), X, Y, method="refit", keep_params=True),
    "sparse rows": lambda: jl.loo(jl.LDA(), scipy.sparse.csr_array(COUNTS), Y),
    "a user's model": lambda: jl.loo(user_models.Probit(), X, Y),
    "a model's own fit": lambda: jl.LDA().fit(jl.Data(X=X, y=Y, n_classes=2)),
    "log_posterior": lambda: jl.log_posterior(jl.LDA(), jl.fit(jl.LDA(), X, Y).params, X, Y),
    "sweep": lambda: jl.sweep(jl.Logistic(), X, Y, grid={"l2": [0.1, 1, 10]}),
    "nested": lambda: jl.loo(jl.Tuned(jl.LDA(), {"shrinkage": [0, 0.5]}), X, Y),
    "pair_auc": lambda: jl.pair_auc(jl.Logistic(), X, Y),
    "report": lambda: jl.report(jl.LDA(), X, Y, groups=np.arange(len(Y)) % 5),
    "permutation_test": lambda: jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=19),
    "learning_curve": lambda: jl.learning_curve(KEY, jl.LDA(), X, Y, sizes=[9], repeats=3),
    "linear functions": linear_functions,
    "formulas": formulas,
    "regression": regression,
    "scikit-learn": scikit_learn,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_small_call_and_all_that_is_read_from_it_compile_nothing(name, compiled):
    with jl.compilation("auto"):
        result = SCRIPTS[name]()
        assert samples.read(result) and repr(result)
    assert compiled == []


@pytest.mark.parametrize(
    ("model", "rows"), samples.MODELS, ids=[type(model).__name__ for model, _ in samples.MODELS]
)
def test_nor_does_a_fit_of_any_model(model, rows, compiled):
    y = None if isinstance(model, jl.Poisson | jl.Gaussian) else samples.Y
    with jl.compilation("never"), warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        fitted, held = (verb(model, samples.ROWS[rows], y) for verb in (jl.fit, jl.loo))
        assert samples.read(fitted, rows) and samples.read(held) and repr((fitted, held))
    assert compiled == []
