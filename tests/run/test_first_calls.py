"""What a short script on small data does, it does without the compiler."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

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
from jaxlin._run.mode import VARIABLE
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
names = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: names.append(name))
def compilations():
    return sum(name.endswith("backend_compile_duration") for name in names)
"""
A_LOOP = """
import numpy as np, jaxlin as jl
X, y = np.sin(np.arange(600.0) ** 2).reshape(200, 3), np.arange(200) % 2
for share in np.linspace(0, 1, 400):
    print(np.asarray(jl.loo(jl.LDA(shrinkage=share), X, y).log_score).tobytes().hex())
print(compilations())
"""


def run(script, mode=""):
    command, settings = [sys.executable, "-c", COUNTING + script], os.environ | {VARIABLE: mode}
    return subprocess.run(command, env=settings, capture_output=True, text=True)


def test_the_readmes_example_compiles_nothing():
    example = (ROOT / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
    check = "print(compilations()); jax.jit(abs)(1); print(compilations())"
    ran = run(example + check)
    assert "log loss 0.0759" in ran.stdout and ran.stdout.split()[-2:] == ["0", "1"], ran.stderr


def test_a_script_that_comes_to_compile_gives_the_same_digits_each_time():
    first, second = run(A_LOOP), run(A_LOOP)
    assert int(first.stdout.split()[-1]) > 0, first.stderr
    assert first.stdout == second.stdout


def test_a_misspelt_mode_in_the_environment_is_refused():
    assert f"ValueError: {VARIABLE} must be" in run(A_LOOP, mode="off").stderr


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
    "permutation_test": lambda: jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=19),
    "learning_curve": lambda: jl.learning_curve(KEY, jl.LDA(), X, Y, sizes=[9], repeats=3),
    "linear functions": linear_functions,
    "formulas": formulas,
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
