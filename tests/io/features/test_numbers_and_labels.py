"""Numbers and labels mean what the file says, with no option."""

from pathlib import Path

import numpy as np
import pandas
import pytest
from launch import refused, run, summary
from samples import QUICK, json_lines, learnt, read_hdf5, write_csv, write_hdf5
from sklearn.metrics import mean_squared_error
from sklearn.preprocessing import StandardScaler

X = np.random.default_rng(0).normal(size=(300, 2))
TESTED = "--train a.csv --test-fraction 0.2 --model-option hidden=16 --lr 0.02 --epochs 10 --output out"


def table(labels):
    write_csv("a.csv", ["a", "b", "label"], zip(*X.T, labels, strict=True))


@pytest.mark.parametrize(("offset", "scale"), [(3e5, 1e4), (1e-4, 1e-5), (1e9, 1)])
def test_regression_learns_targets_of_any_size_and_reports_in_their_units(offset, scale):
    y = offset + scale * X[:, 0]
    table(y)
    run(f"{TESTED} --task regress")
    found = read_hdf5("out/predictions-test.h5")
    assert summary("out")["test"]["r2"] > 0.98
    assert summary("out")["test"]["rmse"] == pytest.approx(
        mean_squared_error(found["labels"], found["predictions"]) ** 0.5
    )
    run("predict out a.csv --output p.csv")
    assert abs(pandas.read_csv("p.csv")["label"] - y).mean() < 0.1 * scale


@pytest.mark.parametrize("task", ["regress", "autoencode"])
def test_a_target_of_minus_100_counts(task):
    y = np.where(np.arange(30) % 3 == 0, -100.0, 1.0)[:, None]
    write_hdf5("a.h5", x=y, y=y)
    run(f"--train a.h5 --test a.h5 --task {task} --normalize none --metrics mse {QUICK} --output out")
    errors = read_hdf5("out/predictions-test.h5")["predictions"] - y
    assert summary("out")["test"]["mse"] == pytest.approx((errors**2).mean())
    assert summary("out")["test"]["loss"] == pytest.approx((errors**2).mean() / (y.var() if task == "regress" else 1))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.h5", "a.npz"])
@pytest.mark.parametrize("whole", [False, True])
def test_inputs_far_from_zero_are_scaled_as_scikit_learn_does(name, whole):
    seconds = 1.7e9 + np.random.default_rng(0).uniform(0, 120, (60, 1))
    seconds = seconds.astype(np.int64) if whole else seconds
    write_csv("a.csv", ["x"], seconds)
    Path("a.jsonl").write_text(json_lines({"x": row.tolist()} for row in seconds))
    write_hdf5("a.h5", x=seconds)
    np.savez("a.npz", x=seconds)
    run(f"--train {name} --test {name} --input x --task autoencode {QUICK} --output out")
    seen = read_hdf5("out/predictions-test.h5")["labels"]
    np.testing.assert_allclose(seen, StandardScaler().fit_transform(seconds), atol=1e-6)


def test_sparse_whole_numbers_are_names_of_classes():
    labels = np.array([10001, 60614, 94110])[np.digitize(X[:, 0], [-0.5, 0.5])]
    table(labels)
    run(TESTED)
    assert learnt("out")["outputs"] == 3
    run("predict out a.csv --output p.csv")
    assert (pandas.read_csv("p.csv")["label"] == labels).mean() > 0.9


@pytest.mark.parametrize("names", [["1.1", "1.10"], ["01", "1"], ["NA", "null"]])
def test_a_string_of_a_typed_format_is_a_string(names):
    Path("a.jsonl").write_text(json_lines({"x": [i / 7], "label": names[i % 2]} for i in range(20)))
    run(f"--train a.jsonl {QUICK} --output out")
    assert learnt("out")["class_names"] == names


def test_a_label_in_another_unicode_form_is_the_same_class_with_no_warning():
    table(["café", "tea"] * 149 + ["cafe\u0301", "tea"])
    assert "warning" not in run(f"--train a.csv {QUICK} --output out")
    assert learnt("out")["class_names"] == ["café", "tea"]


def test_a_row_of_totals_is_no_class():
    table(["cat", "dog"] * 149 + ["cat", "Total"])
    refused("--train a.csv", "line 301", "'Total'", "Remove it")
    table(["partial", "total"] * 150)
    run(f"--train a.csv {QUICK} --output out")
    assert learnt("out")["class_names"] == ["partial", "total"]


@pytest.mark.parametrize("other", ["Cat", "cat.", "\uff43\uff41\uff54"])
def test_labels_that_are_nearly_the_same_get_a_question(other):
    table(np.where(X[:, 0] > 0, "dog", np.where(np.arange(300) % 2, "cat", other)))
    refused(TESTED, f"'{other}'", "'cat'", "--label-case")
    run(f"{TESTED} --label-case ignore")
    assert learnt("out")["class_names"] == ["cat", "dog"] and summary("out")["test"]["accuracy"] > 0.9
    run(f"--train a.csv {QUICK} --label-case keep --output three")
    assert learnt("three")["outputs"] == 3


def test_a_number_with_both_marks_is_read():
    Path("a.csv").write_text('a,label\n"7,110.20",0\n"1,000.10",1\n')
    run(f"--train a.csv {QUICK} --output out")
    assert learnt("out")["scaling"]["mean"] == pytest.approx([4055.15])
