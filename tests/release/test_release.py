"""What a release stored opens in this one, and what was written for it still runs."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from launch import BUILD, assert_close, records, refused, run, snapshot, weights
from make_fixtures import COMMON, RUNS, data_of, ranks_of
from samples import read_hdf5

import lockstep

EXAMPLES = {
    "bare_tensors": "",
    "classifier": "",
    "domain_adaptation": "out",
    "outside": "",
    "own_loop": "out",
    "task_with_hooks": "out",
    "wasserstein_gan": "out 5",
}


@pytest.fixture(autouse=True)
def stored(in_scratch_folder):
    with tarfile.open(Path(__file__).with_name("ff043c4.tar.xz")) as archive:
        archive.extractall()


def encoding_of(name):
    return "--encoding windows-1252" if name == "latin" else ""


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_to_what_the_release_would_have_reached(name):
    # The run has moved, and its --init-from with it.
    flags = RUNS[name].replace("--init-from classes/last.safetensors", "")
    output = run(f"{flags} {COMMON} {encoding_of(name)} --max-steps 10 --output {name}", ranks_of(name))
    assert "resuming after update 5" in output
    actual, expected = (
        {key: values for key, values in weights(folder).items() if ".running_" not in key and "tracked" not in key}
        for folder in (name, f"{name}-longer")
    )
    assert_close(actual, expected, 1e-10)
    losses = [[line["loss"] for line in records(folder, "train")] for folder in (name, f"{name}-longer")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-10)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_what_it_did(name):
    model = f"--model {name}.pt2" if Path(f"{name}.pt2").exists() else ""
    before = snapshot(name)
    run(f"predict {name} {data_of(name)} {model} {encoding_of(name)} --output now.h5")
    np.testing.assert_allclose(read_hdf5("now.h5")["predictions"], read_hdf5(f"{name}.h5")["predictions"], atol=1e-10)
    assert snapshot(name) == before


def test_a_run_on_a_file_that_is_not_utf8_asks_for_its_encoding():
    refused(f"{RUNS['latin']} {COMMON} --max-steps 10 --output latin", "line", "--encoding")


def test_weights_and_an_archive_start_a_new_run():
    run("--train numbers.csv --model checked.pt2 --init-from checked/last.safetensors --max-steps 0 --output out")
    assert_close(weights("out"), weights("checked"), 1e-6)


def test_the_other_tools_open_a_run():
    assert "format version 1" in run("inspect classes")
    run("report classes targets")
    assert_close({key: each.numpy() for key, each in lockstep.load("checked", "last").items()}, weights("checked"), 0)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_example_compiles_and_runs(name):
    program = BUILD / "tests" / "release" / f"released_{name}"
    if not program.is_symlink() and not program.exists():
        pytest.skip("this checkout lacks the released commit")
    assert run(EXAMPLES[name], 2, program=program)
