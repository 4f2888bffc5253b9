"""Pickles of every format open whole. The files here are never written again."""

import copy
import dataclasses
import io
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import _stored
from jaxlin._data.categories import Kinds
from jaxlin._data.record import FORMAT, Record
from jaxlin.sklearn import Classifier
from tests import user_models
from tests.stored import samples

# Format 2 numbered a feature whose name was also that of another's position.
RENAMED = {"x1 (2)": "x1"}


def named_in(stored):
    """The modules and names that loading looks up, and the stored classes that it makes."""
    names, classes = set(), set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            found = super().find_class(module, name)
            return (lambda key: classes.add(key) or found(key)) if name == "blank" else found

    Watcher(io.BytesIO(stored)).load()
    return {
        name for name in names if name[0].partition(".")[0] not in ("numpy", "builtins")
    }, classes


@pytest.mark.filterwarnings("ignore:An earlier jaxlin stored this result")
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_all_that_was_read_then_reads_the_same_now(number):
    loaded = pickle.loads((samples.FOLDER / f"format-{number}.pickle").read_bytes())
    for thing, rows, then in loaded:
        now = samples.read(thing, rows)
        assert repr(thing) and then
        for path, value in then.items():
            if path.startswith(".summary().notes"):  # they are written when it is called
                continue
            if (
                number < 3
                and isinstance(thing, jl.Comparison | jl.HeldOut)
                and path.endswith(".brier")
            ):
                value = np.divide(value, 2)
            if np.asarray(value).dtype.kind == "f":
                assert_allclose(now[path], value, rtol=1e-6, atol=1e-9, err_msg=path)
            else:
                assert now[path] == RENAMED.get(str(value), value), path


def test_the_samples_hold_every_stored_class_and_name_no_other_module():
    names, classes = named_in((samples.FOLDER / f"format-{FORMAT}.pickle").read_bytes())
    assert names == {("jaxlin._stored", "blank"), ("jaxlin", "Status")}
    assert classes == set(_stored.CLASSES)


def test_every_public_record_is_a_stored_class():
    public = [
        getattr(module, name) for module in (jl, jl.basis, jl.families) for name in module.__all__
    ]
    records = {each for each in public if hasattr(each, "__dataclass_fields__")}
    assert records - set(_stored.CLASSES.values()) == {jl.Model, jl.Family, jl.ModelTraits}


def test_a_classifier_names_only_public_classes_and_the_users_own():
    classifier = Classifier(jl.OneVsRest(user_models.Probit())).fit(samples.X, samples.Y)
    assert named_in(pickle.dumps(classifier))[0] == {
        ("jaxlin._stored", "blank"),
        ("jaxlin.sklearn", "Classifier"),
        ("tests.user_models", "Probit"),
    }


def test_joblib_and_copies_go_the_same_way(tmp_path):
    model = jl.Logistic(l2=np.ones(2))
    joblib.dump(model, tmp_path / "model")
    assert b"jaxlin.models" not in (tmp_path / "model").read_bytes()
    assert joblib.load(tmp_path / "model") == model == copy.deepcopy(model)


def test_a_class_from_a_later_version_is_refused():
    with pytest.raises(ValueError, match="Upgrade jaxlin"):
        pickle.loads(pickle.dumps(jl.Firth()).replace(b"Firth", b"Later"))


@pytest.mark.parametrize(
    ("thing", "field"),
    [
        (jl.Logistic(l2=50), b"l2"),
        (jl.Logistic(), b"fields"),
        (jl.WithBasis(jl.LDA(), jl.basis.Polynomial(degree=2)), b"degree"),
        (Kinds(booleans=(1,)), b"booleans"),
        (Classifier(jl.LDA(), tol=0.1), b"tol"),
    ],
    ids=repr,
)
def test_a_field_that_was_altered_is_refused_and_not_given_its_default(thing, field):
    with pytest.raises(ValueError, match="This stored"):
        pickle.loads(pickle.dumps(thing).replace(field, field.upper()))


def test_every_stored_class_refuses_a_field_too_many_or_too_few():
    for name, cls in _stored.CLASSES.items():
        fields = dict.fromkeys(field.name for field in dataclasses.fields(cls))
        for wrong in [fields | {"other": 0}, *[dict(list(fields.items())[1:])] * bool(fields)]:
            state = {"format": FORMAT, "fields": wrong} if issubclass(cls, Record) else wrong
            with pytest.raises(ValueError, match="damaged or altered"):
                _stored.blank(name).__setstate__(state)


def test_a_field_belongs_only_to_the_formats_that_had_it():
    fields, linear = {"coef": np.ones(1), "intercept": 0.0}, _stored.blank("Linear")
    linear.__setstate__({"format": 1, "fields": fields})
    assert linear.scores([2.0]).tolist() == [2.0]
    for number, wrong in ((1, fields | {"_names": None}), (2, fields)):
        with pytest.raises(ValueError, match="_names"):
            linear.__setstate__({"format": number, "fields": wrong})


def test_a_users_class_may_have_gained_a_field():
    assert pickle.loads(pickle.dumps(user_models.Probit(5)).replace(b"l2", b"L2")).l2 == 1


def changed_since_format_2(name):
    """Written by the release of that format, each with what was read from it then."""
    return pickle.loads((samples.FOLDER / "format-2-changed.pickle").read_bytes())[name]


def test_a_result_that_kept_its_rows_for_a_users_predict_still_gives_its_predictions():
    held, then = changed_since_format_2("held")
    for each in held, pickle.loads(pickle.dumps(held)):
        assert_allclose(each.predictions, then, rtol=1e-12)
        assert_allclose(each.squared_error, np.mean((samples.X[:, 0] + 1 - then) ** 2))


def test_a_fit_whose_levels_would_now_be_merged_or_refused_predicts_as_before():
    fitted, rows, then = changed_since_format_2("sites")
    assert {"site=Bern ", "dose=?"} <= set(fitted.features)
    assert_allclose(fitted.predict(rows), then, rtol=1e-12)


def test_a_summary_opens_without_its_aliases():
    summary, then = changed_since_format_2("summary")
    assert summary.coef == then and "x0" not in summary.coef


# Of LDA, or of LDA and QDA, on `X` and the labels of `labels`. The release of format 2 wrote it.
STATISTICS = pickle.loads((samples.FOLDER / "format-2-statistics.pickle").read_bytes())
X, BOTH = STATISTICS["X"], {"lda": jl.LDA(), "qda": jl.QDA()}


def labels(n_classes):
    return np.arange(len(X)) % n_classes


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_stored_report_has_todays_brier_score(n_classes):
    stored = STATISTICS[f"report of {n_classes}"]
    groups = np.arange(len(X)) // 6 if n_classes == 2 else None
    fresh = jl.report(jl.LDA(), X, labels(n_classes), groups=groups)
    for each in stored, pickle.loads(pickle.dumps(stored)):
        pairs = zip([each, *each.by_group.values()], [fresh, *fresh.by_group.values()], strict=True)
        for figures in pairs:
            assert_allclose(*(dataclasses.astuple(one["brier"])[:3] for one in figures))


def test_a_stored_comparison_of_rows_shows_that_it_has_two_classes_and_is_migrated():
    stored, fresh = STATISTICS["comparison of 2"], jl.compare(BOTH, X, labels(2)).to_dict()
    for each in stored, pickle.loads(pickle.dumps(stored)):
        for name in (name for name in fresh if "brier" in name):
            assert_allclose(each.to_dict()[name], fresh[name], err_msg=name)


def test_a_brier_score_whose_classes_were_not_stored_is_kept_and_says_so():
    by_group = jl.compare(BOTH, X, labels(2), groups=np.arange(len(X)) // 3)
    for name, expected in {
        "comparison of 3": jl.compare(BOTH, X, labels(3)).brier,
        "comparison by group": 2 * by_group.brier,
        "sweep": [2 * jl.loo(jl.LDA(shrinkage=s), X, labels(2)).brier for s in (0, 0.5)],
    }.items():
        with pytest.warns(jl.FitWarning, match="halve it"):
            assert_allclose(pickle.loads(pickle.dumps(STATISTICS[name])).brier, expected)
    with pytest.warns(jl.FitWarning, match="halve it"):
        assert STATISTICS["curve"].brier.shape == (1, 2)
    with pytest.warns(jl.FitWarning, match="halve it"):
        test = pickle.loads(STATISTICS["test"])
    assert "summed over" in repr(test) and "summed over" in repr(STATISTICS["sweep"])


@pytest.mark.parametrize(
    ("name", "model"), [("grouped fit", jl.Logistic(l2=0.0)), ("grouped Firth", jl.Firth())]
)
def test_a_stored_fit_keeps_the_errors_of_independent_rows_and_says_so(name, model):
    stored, plain = STATISTICS[name].summary(), jl.fit(model, X, labels(2)).summary()
    assert_allclose(*(list(each.interval.values()) for each in (stored, plain)), rtol=1e-6)
    assert "as an earlier jaxlin stored them" in repr(stored).splitlines()[1]
