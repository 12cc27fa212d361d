"""One value is one level, whatever carries it."""

import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsauc_dist import FsaucError, FsaucWarning, evaluate, fit
from fsauc_dist.data.matching import by_value, hash_text
from tests.helpers import numbers

EXACT = {"solver": "exact", "refine": 0}


def trained(levels, **options):
    place = np.arange(1200) % len(levels)
    y = np.random.default_rng(0).random(1200) < (place + 1) / (len(levels) + 1)
    table = pa.table({"c": pa.array(levels).take(place), "y": y})
    return fit(table, categorical=["c"], passes=1, **options)


def scores(model, values):
    return model.decision_function(pa.table({"c": values}))


FRACTIONS = [0.1, 0.35, 19.99, 7.0]
FORMS = [
    pa.array(FRACTIONS),
    pa.array(FRACTIONS, pa.float32()),
    pa.array([Decimal(f"{x:.2f}") for x in FRACTIONS]),
    pa.array(["0.10", " 0.35", "+19.990", "007"]),
]


@pytest.mark.parametrize("max_levels", [2, 10])
@pytest.mark.parametrize("levels", FORMS)
def test_a_number_matches_in_any_form_listed_or_hashed(levels, max_levels):
    model = trained(levels, max_levels=max_levels)
    expected = scores(model, levels)
    assert len(set(expected)) == 4
    for form in FORMS:
        np.testing.assert_array_equal(scores(model, form), expected)
    assert scores(model, [7]) == expected[3]


@pytest.mark.parametrize("max_levels", [1, 10])
def test_spaces_and_unicode_forms_match_but_distinct_codes_stay_distinct(max_levels):
    model = trained(["Zürich", "Köln"], max_levels=max_levels)
    other = [" Zürich\t", unicodedata.normalize("NFD", "Köln")]
    np.testing.assert_array_equal(scores(model, other), scores(model, ["Zürich", "Köln"]))
    for codes in ["1.1", "1.10"], [2**53 + 1, 2**53 + 2]:
        assert np.ptp(scores(trained(codes, max_levels=max_levels), codes)) > 0.5


def test_true_and_false_match_in_their_usual_spellings_but_f_is_not_always_false():
    model = trained(["False", "True"])
    for form in [False, True], [0, 1], ["no", "YES"], ["f", "t"], [0.0, 1.0]:
        np.testing.assert_array_equal(scores(model, form), scores(model, ["False", "True"]))
    model = trained(["F", "M"])
    assert scores(model, ["0"]) == scores(model, ["unseen"]) != scores(model, ["F"])


@given(st.from_regex(r" ?[+-]?[0-9]{1,4}(\.[0-9]{0,4})? ?|[ a-c.-]{1,4}", fullmatch=True))
def test_the_compiled_hash_sees_the_same_value(text):
    if by_value(text) not in (None, "0"):
        assert hash_text(pa.array([text]), True) == hash_text(pa.array([by_value(text)]))


def test_labels_in_the_usual_spellings():
    frame = numbers(500)
    model = fit(frame.assign(y=np.where(frame.y, "Y", "N")), **EXACT)
    assert model.labels.positive == "Y"
    assert evaluate(model, frame).auc == evaluate(fit(frame, **EXACT), frame).auc


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("c", ["a", "b", "A "], "'c' has levels that differ only in case or spaces.*'A '"),
        ("shop_id", [17, 4, 2901], "'shop_id' is named like an id.*categorical"),
        ("c", ["3 May 2024", "12 Jun 2024", "1 Jul 2024"], "'c' is text.*dates"),
    ],
)
def test_fit_warns_of_columns_that_are_probably_misread(name, values, message):
    with pytest.warns(FsaucWarning, match=message):
        fit(numbers(600).assign(**{name: values * 200}), **EXACT)


def test_a_bad_cell_among_numbers_is_shown():
    frame = numbers(300)
    model, text = fit(frame, **EXACT), frame.astype({"x0": str})
    np.testing.assert_allclose(model.decision_function(text), model.decision_function(frame))
    text.loc[200, "x0"] = "unknown"
    with pytest.raises(FsaucError, match=r"'x0'.*should be a number.*'unknown'"):
        model.decision_function(text)


def test_one_huge_value_does_not_erase_its_column():
    frame, test = numbers(20_000), numbers(20_000, seed=1)
    expected = evaluate(fit(frame, passes=1), test).auc
    frame.loc[frame.y.idxmax(), "x0"] = 1e6
    with pytest.warns(FsaucWarning, match="'x0' has a few values so far"):
        assert evaluate(fit(frame, passes=1), test).auc > expected - 0.003


@pytest.mark.parametrize("terms", ["linear", "curves"])
def test_the_scale_of_a_classs_weights_moves_only_the_probabilities(terms):
    frame = numbers(3000)
    plain = fit(frame, terms=terms, passes=2)
    for up, down in (1, 100), (1e9, 1e-9):
        model = fit(frame.assign(w=np.where(frame.y, up, down)), weight="w", terms=terms, passes=2)
        assert evaluate(model, frame, weight=False).auc == pytest.approx(
            evaluate(plain, frame).auc, abs=1e-4
        )
    rare = fit(frame.assign(w=np.where(frame.y, 1, 100)), weight="w", terms=terms, passes=2)
    assert rare.predict_proba(frame[frame.y == 0]).mean() == pytest.approx(0.0025, rel=0.1)
    with pytest.raises(FsaucError, match=r"'w'.*extreme weights"):
        fit(pd.DataFrame(frame).assign(w=1e300), weight="w")
