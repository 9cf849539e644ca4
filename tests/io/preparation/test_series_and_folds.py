import numpy as np
import pandas
import pytest
from launch import assert_close, refused, run, summary, weights
from samples import QUICK, TINY_TRANSFORMER, learnt, read_hdf5, write_hdf5


def hourly(rows=50):
    draw = np.random.default_rng(0)
    times = pandas.date_range("2024-03-30", periods=rows, freq="h", tz="Europe/Zurich")
    return pandas.DataFrame({"when": times, "wind": draw.choice(["N", "S"], rows), "load": draw.normal(50, 5, rows)})


@pytest.mark.parametrize("model", ["--model-option hidden=4", TINY_TRANSFORMER])
def test_rows_are_put_in_order_and_the_latest_teach_nothing(model):
    frame = hourly()
    frame.to_csv("t.csv", index=False)
    flags = f"--window 6 --horizon 2 --label load --test-fraction 0.2 {model} --epochs 2"
    assert "33 training, 0 validation and 9 test samples of shape [6, 3]" in run(f"--train t.csv {flags} --output out")
    assert learnt("out")["target_scaling"]["mean"] == pytest.approx([frame["load"][:40].mean()] * 2)
    np.testing.assert_allclose(read_hdf5("out/predictions-test.h5")["labels"][0], frame["load"][40:42])
    assert read_hdf5("out/predictions-test.h5")["rows"][0] == 39

    frame.loc[40:, "load"] += 1000
    frame[::-1].to_csv("other.csv", index=False)
    assert "warning" not in run(f"--train other.csv {flags} --output other")
    assert_close(weights("other"), weights("out"), 1e-6)
    run(f"--train t.csv --label load {model} --task regress --init-from out --max-steps 1 --output again")
    assert learnt("again") == learnt("out")


def test_no_window_has_a_dropped_row_and_doubts_are_named():
    frame = hourly().drop(columns="wind")
    frame.assign(load=frame["load"].mask(frame.index == 20)).to_csv("gap.csv", index=False)
    assert "39 training" in run(f"--train gap.csv --window 5 --missing drop {QUICK} --output out")
    frame.drop(index=[7, 8]).to_csv("jump.csv", index=False)
    assert "line 9, column 'when' comes after the longest of 1 jump" in run(f"--train jump.csv --window 5 {QUICK}")
    pandas.concat([frame, frame]).to_csv("twice.csv", index=False)
    refused("--train twice.csv --window 5", "has the time of an earlier row", "--series")
    frame.assign(when=frame["when"].dt.strftime("%d/%m/%Y %H:%M")).to_csv("doubt.csv", index=False)
    refused("--train doubt.csv --window 5 --label load", "'when'", "dates or times", "--ignore")
    refused("--train jump.csv --window 60", "no room for a window of 60")
    refused("--train jump.csv --window 5 --valid-fraction 0.2 --split random", "trained on the future")
    refused("--horizon 2", "need --window")
    frame.drop(columns="when").assign(place=["long"] * 46 + ["short"] * 4).to_csv("short.csv", index=False)
    said = run(f"--train short.csv --window 5 --series place {QUICK}")
    assert "left out 1 series" in said and "line 48" in said and "first row counts as the earliest" in said


def test_a_series_is_not_split_by_the_spelling_of_its_name():
    frame = hourly().drop(columns="wind")
    flags = f"--train t.csv --window 5 --series place {QUICK}"
    frame.assign(place=["Z\u00fcrich"] * 25 + ["Zu\u0308rich"] * 25).to_csv("t.csv", index=False)
    assert "45 training" in run(flags)
    frame.assign(place=["north"] * 25 + ["North"] * 25).to_csv("t.csv", index=False)
    refused(flags, "'north' and 'North'", "one series", "--label-case")
    assert "40 training" in run(f"{flags} --label-case keep")
    assert "45 training" in run(f"{flags} --label-case ignore --output out")
    run("predict out t.csv --output p.csv")
    assert len(pandas.read_csv("p.csv")) == 46


def test_a_group_is_not_split_by_the_spelling_of_its_name():
    patients = ["a1", "b2", "c3", "d4", "D4", "d4."] * 4
    pandas.DataFrame({"dose": np.linspace(0, 1, 24), "who": patients, "label": [0, 1] * 12}).to_csv(
        "t.csv", index=False
    )
    flags = f"--train t.csv --input dose --split group:who --valid-fraction 0.2 {QUICK}"
    for output, more, held_out in (("one", "", {"d4", "D4", "d4."}), ("three", "--label-case keep", {"d4."})):
        run(f"{flags} {more} --output {output}")
        assert {patients[row] for row in read_hdf5(f"{output}/predictions-valid.h5")["rows"]} == held_out


@pytest.mark.parametrize("split", ["random", "every-nth", "group:patient"])
def test_five_folds_validate_every_row_once(split):
    draw = np.random.default_rng(0)
    patients = draw.integers(0, 13, 83)
    write_hdf5("t.h5", x=draw.normal(size=(83, 3)), y=patients % 2, patient=patients)
    rows = []
    for fold in range(1, 6):
        run(f"--train t.h5 --split {split} --fold {fold}/5 {QUICK} --output {fold}")
        found = read_hdf5(f"{fold}/predictions-valid.h5")
        assert (found["labels"] == patients[found["rows"]] % 2).all()
        rows.append(found["rows"])
    assert sorted(np.concatenate(rows)) == list(range(83))
    if split.startswith("group"):
        assert sum(len(set(patients[each])) for each in rows) == 13

    assert "accuracy" in summary("1")["best"]
    for other in ("--fold 2/5", "--valid-fraction 0.3"):
        assert "may have seen rows" in run(
            f"--train t.h5 --split {split} {other} {QUICK} --init-from 1/best.safetensors"
        )
    scores = [summary(str(fold))["best"]["loss"] for fold in range(1, 6)]
    said = next(line for line in run("report 1 2 3 4 5").splitlines() if line.startswith("best validation: loss"))
    mean, _, spread, *_ = said.split()[3:]
    assert [float(mean), float(spread)] == pytest.approx([np.mean(scores), np.std(scores, ddof=1)], rel=1e-2)


def test_odd_folds_are_refused():
    refused("--fold 6/5", "--fold must be as in 2/5")
    refused("--fold 2", "--fold")
    refused("--fold 1/5 --valid-fraction 0.1", "--fold chooses the validation rows")
