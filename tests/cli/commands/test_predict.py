from pathlib import Path

import numpy as np
import pandas
import pytest
import scipy.special
from launch import refused, run
from samples import QUICK, X, Y, read_hdf5, write_csv

NAMES = np.array(["=1+1", 'a, "b"', "é"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_csv(folder / "a.csv", [*"abcd", "label"], [[*x, y] for x, y in zip(X, NAMES[Y], strict=True)])
    data = f"--train {folder}/a.csv --valid {folder}/a.csv --test {folder}/a.csv"
    run(f"{data} --epochs 6 --lr 2 --model-option hidden=4 --output {folder}/run")
    return folder / "run"


def test_predictions_have_names_and_the_input_order_on_any_rank_count(trained):
    write_csv("new.csv", [*"DCBA", "note"], [[*x[::-1], "ignored"] for x in X])
    for ranks in (1, 3):
        run(f"predict {trained} new.csv --batch-size 4 --output {ranks}.csv", ranks)
    assert Path("1.csv").read_bytes() == Path("3.csv").read_bytes()
    scores = read_hdf5(trained / "predictions-test.h5")["predictions"]
    table = pandas.read_csv("3.csv")
    assert list(table.row) == list(range(30))
    assert list(table.label) == list(np.array(["'=1+1", *NAMES[1:]])[scores.argmax(1)])
    np.testing.assert_allclose(table[[f"p_{name}" for name in NAMES]], scipy.special.softmax(scores, 1), atol=1e-5)

    np.save("first.npy", X[:4]), np.save("rest.npy", X[4:])
    run(f"predict {trained} first.npy rest.npy --output p.h5", 2)
    written = read_hdf5("p.h5")
    np.testing.assert_allclose(written["predictions"], scores, rtol=1e-4, atol=1e-4)
    assert list(written["label_names"]) == list(NAMES)


def test_rows_that_are_dropped_show_in_the_numbering(trained):
    Path("new.csv").write_text("a,b,c,d\n1,2,3,4\n1,,3,4\n4,3,2,1\n")
    refused(f"predict {trained} new.csv --output p.csv", "line 3", "--missing")
    run(f"predict {trained}/last.safetensors new.csv --missing drop --output p.csv")
    assert list(pandas.read_csv("p.csv").row) == [0, 2]


def test_regression_targets_keep_their_names_also_with_no_header():
    write_csv("a.csv", "abcd", X)
    run(f"{QUICK} --task regress --label c,d --train a.csv --test a.csv --output out")
    run("predict out a.csv --output p.csv")
    expected = read_hdf5("out/predictions-test.h5")["predictions"]
    np.testing.assert_array_equal(pandas.read_csv("p.csv", float_precision="round_trip")[["c", "d"]], expected)
    np.savetxt("b.csv", X, delimiter=","), np.savetxt("c.csv", X[:, :3], delimiter=",")
    run(f"{QUICK} --task regress --header no --train b.csv --test b.csv --output bare")
    refused("predict bare b.csv --header no --output p.h5", "4 columns", "--input")
    run("predict bare c.csv --header no --output p.h5")
    np.testing.assert_array_equal(
        read_hdf5("p.h5")["predictions"], read_hdf5("bare/predictions-test.h5")["predictions"]
    )


def test_bad_requests_are_refused_and_nothing_is_overwritten(trained):
    Path("new.csv").write_text("a,b,c\n1,2,3\n")
    refused(f"predict {trained} new.csv --output p.csv", "lacks the model's input 'd'", ranks=2)
    refused(f"predict {trained} new.csv --output new.csv", "exists already")
    refused(f"predict {trained} new.csv --output p.txt", ".csv or .h5")
    refused(f"predict {trained} new.csv --output p.csv --lr 1", "--lr has no effect")
    refused(f"predict {trained} new.csv --output p.csv --top 3", "--top has no effect")
    refused("predict . new.csv --output p.csv", "run's folder")
    assert [path.name for path in Path().iterdir()] == ["new.csv"]


def test_a_table_is_not_taken_for_prose_and_its_rows_keep_their_numbers():
    write_csv("a.csv", ["dna", "label"], [["ACGT", "p"], ["GGTA", "q"]])
    run(f"{QUICK} --train a.csv --output out")
    Path("other.csv").write_text("seq\nACGT\nGGTA\n")
    refused("predict out other.csv --output p.csv", "lacks the model's input 'dna'")
    Path("titled").write_text("My title\nid,dna\n1,ACGT\n2,GGTA\n")
    assert "for 2 samples" in run("predict out titled --output titled.csv")
    Path("gap.csv").write_text('dna\nACGT\n""\nG;TA\n')
    run("predict out gap.csv --missing drop --output p.csv")
    assert list(pandas.read_csv("p.csv").row) == [0, 2]
