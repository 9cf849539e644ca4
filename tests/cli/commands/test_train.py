import os
import pty
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from launch import DIGITS, assert_same_run, command, records, refused, run, snapshot, summary


def test_eight_ranks_and_no_arguments_learn_the_digits():
    output = run("", 8)
    (folder,) = Path("runs").iterdir()
    result = summary(folder)
    assert (result["status"], result["ranks"], result["test"]["samples"]) == ("finished", 8, 359)
    assert result["test"]["accuracy"] >= 0.95
    assert all(result["timing"][name] > 0 for name in ("step_ms", "samples_per_second", "checkpoint_pause_ms"))
    for fact in ("8 ranks on 1 node", "device cpu", "shared-memory", "85,002 trainable", "global batch 256"):
        assert output.count(fact) == 1
    with h5py.File(folder / "predictions-test.h5") as file:
        np.testing.assert_array_equal(file["labels"], np.loadtxt(DIGITS, delimiter=",", skiprows=1)[4::5, -1])
        assert (file["predictions"][()].argmax(1) == file["labels"]).mean() == result["test"]["accuracy"]


def test_the_cnn_learns_and_patience_stops_it():
    run("--model cnn --valid-fraction 0.1 --monitor accuracy --patience 2 --epochs 100 --lr 0.003 --output out", 2)
    result = summary("out")
    assert result["status"] == "early-stopped" and result["test"]["accuracy"] >= 0.95
    assert result["best"] == records("out", "valid")[-3]


def test_regression_learns():
    x = np.random.default_rng(0).normal(5, 3, (400, 2))
    np.savetxt("a.csv", np.c_[x, x[:, 0] - x[:, 1]], delimiter=",", header="a,b,y")
    run("--train a.csv --task regress --test-fraction 0.2 --output out", 2)
    assert summary("out")["test"]["r2"] > 0.99


def test_config_yaml_repeats_the_run():
    run("--max-steps 7 --accumulate 2 --model-option hidden=8,8 --group '*.bias:lr=0.1' --seed 3 --output first")
    run("--config first/config.yaml --output second")
    assert_same_run("second", "first")


def test_yaml_values_hold_unless_a_flag_is_typed():
    Path("a.yaml").write_text("precision: no\nlr: 0.05\nseed: 1\nmax-steps: 1\nmodel-option: {hidden: [8, 4]}\n")
    run("--config a.yaml --seed 42 --model-option dropout=0.5 --output out")
    resolved = yaml.safe_load(Path("out/config.yaml").read_text())
    assert (resolved["precision"], resolved["seed"], records("out")[0]["lr"]) == ("fp32", 42, 0.05)
    assert resolved["model-option"] == {"hidden": "8,4", "dropout": 0.5}
    Path("empty.yaml").write_text("# Nothing.\n")
    refused("--config empty.yaml", "sets nothing")
    Path("b.yaml").write_bytes(b"# Old line ends.\repohcs: 3\r")
    refused("--config b.yaml", "b.yaml", "line 2", "'epohcs'", "Did you mean 'epochs'")


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("--epoch 3", ["'--epoch'", "'--epochs'"]),
        ("--config key.yaml", ["'colour'"]),
        ("--train absent.csv", ["absent.csv", "No such file"]),
        ("--train ragged.csv", ["ragged.csv", "line 3"]),
        ("--model-option classes=5", ["out of range"]),
        ("--device cuda", ["GPU", "--device cpu"]),
    ],
)
def test_bad_input_gives_one_message_and_spares_earlier_output(flags, phrases):
    Path("key.yaml").write_text("colour: red\n")
    Path("ragged.csv").write_text("a,label\n1,0\n2\n3,1\n")
    run("--max-steps 1 --output out")
    before = snapshot("out")
    refused(f"{flags} --output out", *phrases, ranks=3)
    assert snapshot("out") == before


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--lr -1", "--lr must be at least 0"),
        ("--lr fast", "'fast'"),
        ("--lr", "--lr"),
        ("data.csv", "unexpected argument"),
        ("--momentum 0.9", "no effect on adamw"),
        ("--patience 3", "needs validation"),
        ("--model-option hiden=3", "Did you mean 'hidden'"),
        ("--checkpoint-every sometimes", "15min"),
        ("--epochs 9223372036854775807", "a billion"),
        ("--checkpoint-every 4611686018427387904epochs", "a billion"),
        ("--eval-every 5", "without validation data"),
        ("--input a --input b", "given twice"),
        ("--accumulate 2 --global-batch 64", "one of them"),
        ("--output /proc/nowhere", "cannot write"),
    ],
)
def test_an_option_takes_effect_or_is_refused(flags, phrase):
    refused(flags, phrase)
    assert not Path("runs").exists()


def test_a_run_is_never_overwritten():
    run("--max-steps 1 --checkpoint-every never --output out")
    before = snapshot("out")
    refused("--max-steps 2 --output out", "already holds a run")
    refused("--max-steps 1 --checkpoint-every never --resume never --output out", "already holds a run")
    assert snapshot("out") == before


def test_a_file_gets_plain_lines_once():
    with open("log", "w") as log:
        subprocess.run(command("--max-steps 1000 --log-every 100 --model-option hidden=8", 2), stdout=log, check=True)
    text = Path("log").read_bytes()
    assert re.findall(rb"^step (\d+)/1000 .*loss.*samples/s.*left$", text, re.M) == [b"%d00" % n for n in range(1, 11)]
    assert b"\x1b" not in text and b"\r" not in text


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_a_bar(ranks):
    screen, terminal = pty.openpty()
    job = subprocess.Popen(command("--epochs 3", ranks), stdout=terminal, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # How a pseudo-terminal ends.
        while True:
            shown += os.read(screen, 4096)
    assert job.wait() == 0
    assert re.search(rb"\r\x1b\[K\[[#-]+\] \d+/\d+ .*loss .* samples/s .* left", shown)
    assert b"step 10/" not in shown
