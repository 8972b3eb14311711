import numpy as np
import pytest

from metricfit import InputError
from tests.io.tables import customers, fit, noted, read


def relabelled(frame, negatives, positives):
    spellings = [negatives, positives]
    return frame.assign(y=[spellings[y][row % len(spellings[y])] for row, y in enumerate(frame.y)])


@pytest.mark.parametrize(
    "negatives, positives",
    [
        (["no", "No", " NO ", "no"], ["yes", "YES", "yes ", "yes"]),
        (["N", "n"], ["Y"]),
        (["False", "FALSE"], ["True"]),
        (["0.0", "0", "0.0"], ["1.0"]),
        (["-1"], ["+1"]),
    ],
)
def test_conventional_labels_give_the_same_model(save, frame, clean_model, negatives, positives):
    path = save(relabelled(frame, negatives, positives))
    model = fit(path)
    np.testing.assert_allclose(model.decision_function(frame), clean_model.decision_function(frame))
    assert str(model.summary["positive_label"]) == positives[0]
    fresh = customers(seed=1)
    assert clean_model.evaluate(save(relabelled(fresh, negatives, positives)))["positives"] == fresh.y.sum()


@pytest.mark.parametrize("negative, positive", [(1, 2), ("ok", "fraud"), ("none", "fraud"), ("-", "+")])
def test_other_pairs_need_the_positive_label(save, frame, clean_model, negative, positive):
    path = save(relabelled(frame, [negative], [positive]))
    with pytest.raises(InputError, match="--positive") as refusal:
        fit(path)
    assert f'"{positive}" ({frame.y.sum()})' in str(refusal.value)
    assert f'"{negative}" ({(1 - frame.y).sum()})' in str(refusal.value)
    model = fit(path, positive=str(positive).upper())
    np.testing.assert_allclose(model.decision_function(frame), clean_model.decision_function(frame))
    assert set(model.predict(frame)) == {negative, positive}


def test_a_positive_label_that_never_occurs_is_refused(save, frame):
    with pytest.raises(InputError, match=r'"frad".*"ok" \(\d+\), "fraud"'):
        fit(save(relabelled(frame, ["ok"], ["fraud"])), positive="frad")


@pytest.mark.parametrize("third", ["maybe", "2", "-1"])
def test_a_late_third_label_is_refused_with_its_line(save, short_prefix, third):
    frame = customers(900).astype({"y": str})
    frame.loc[800, "y"] = third
    with pytest.raises(InputError, match=f'line 802, column "y": "{third}" is a third label'):
        fit(save(frame))


def test_with_a_positive_label_the_others_are_negative_and_counted(save, short_prefix):
    frame = relabelled(customers(900), ["ok"], ["fraud"])
    frame.loc[800:802, "y"] = "unsure", "void", "void"
    model = fit(save(frame), positive="fraud")
    assert model.summary["positives"] == (frame.y == "fraud").sum() and model.summary["rows"] == 900
    assert noted(model, '"unsure" (1)', '"void" (2)')


def test_a_label_that_differs_only_in_punctuation_is_refused(save, frame):
    frame = relabelled(frame, ["<=50K"], [">50K"])
    assert read(save(frame), positive=">50K").y.sum() == (frame.y == ">50K").sum()
    frame.loc[250, "y"] = ">50K."
    with pytest.raises(InputError, match=r'line 252.*">50K\." differs'):
        fit(save(frame), positive=">50K")


def test_blank_labels_are_skipped_and_counted(save, frame):
    holed = frame.astype({"y": str})
    holed.loc[[0, 7, 8, 9], "y"] = "", " ", "NA", "None"
    model = fit(save(holed))
    assert model.summary["rows"] == 296 and noted(model, "4 rows with a blank label")


@pytest.mark.parametrize("ascending", [True, False])
def test_a_prefix_of_one_class_is_enough(save, short_prefix, ascending):
    frame = relabelled(customers(900).sort_values("y", ascending=ascending), ["no"], ["yes"])
    table = read(save(frame))
    assert table.y.tolist() == (frame.y == "yes").tolist()
    assert table.tally.label_pair(table.schema) == ("no", "yes")


def test_roles_are_read_and_only_a_time_of_dates_is_a_feature(save, frame):
    frame = frame.assign(day="2024-01-02", who=["a", "a ", "A"] * 100, seen=["", "yes", "0"] * 100)
    table = read(save(frame), weight="RATE", time="day", group="who", checked="seen", ignore="age")
    assert table.schema.features == ("amount", "day", "city")
    assert table.weight.tolist() == frame.rate.tolist() and set(table.time) == {1704153600}
    assert table.group[0] == table.group[1] != table.group[2]
    assert table.checked[:3].tolist() == [-1, 1, 0]


@pytest.mark.parametrize(
    "role, cell", [("weight", "-1"), ("weight", ""), ("scores", "NaN"), ("time", "soon")]
)
def test_a_role_needs_a_value_in_every_row(save, frame, role, cell):
    frame = frame.astype({"rate": str})
    frame.loc[10, "rate"] = cell
    with pytest.raises(InputError, match=f'line 12, column "rate".*--{role}'):
        read(save(frame), **{role: "rate"})
