"""Whole runs of `train` do not depend on the passes, on checkpointing or on the rank count."""

import signal

import pytest
import torch
import zoo
from jobs import Job, published_steps, wait_until
from launch import assert_close, assert_same_run, records, refused, run, weights

import lockstep


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("gpt2"), zoo.ZOO["gpt2"].model(0.2)
    rows = [torch.randint(2, zoo.VOCABULARY, (length,)).tolist() for length in torch.randint(2, 13, (60,)).tolist()]
    lockstep.write_data(folder / "a.h5", {"input_ids": rows})
    ids = torch.tensor([[2, 3, 4], [5, 6, 7]])
    example = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    lockstep.export(model, example, folder / "scores.pt2")
    lockstep.export(model, example | {"labels": ids.clone()}, folder / "loss.pt2")
    return folder


def flags_for(files, model="loss"):
    return (
        f"--model {files}/{model}.pt2 --train {files}/a.h5 --task language-model --valid-fraction 0.2 --global-batch 12"
    )


@pytest.mark.parametrize("model", ["loss", "scores"])
def test_a_run_with_dropout_is_the_same_however_it_is_made(files, model):
    flags = (
        f"{flags_for(files, model)} --epochs 2 --precision fp64 --optimizer sgd --lr 0.1 --metrics perplexity,accuracy"
    )
    run(f"{flags} --passes none --output plain")
    for index, (more, ranks) in enumerate([("", 1), ("--batch-size 2", 3), ("--activation-checkpointing", 2)]):
        run(f"{flags} {more} --output {index}", ranks)
        assert_close(weights(str(index)), weights("plain"), 1e-12)
        for actual, expected in zip(records(str(index), "valid"), records("plain", "valid"), strict=True):
            assert actual | {"split": 0} == pytest.approx(expected | {"split": 0}, rel=1e-10)


def test_reproducible_runs_have_the_same_bits_on_any_rank_count_and_after_a_kill(files):
    flags = f"{flags_for(files)} --batch-size 2 --reproducible --epochs 12"
    for ranks in (1, 2, 3):
        run(f"{flags} --output {ranks}", ranks)
        assert_same_run(str(ranks), "1")
    with Job(f"{flags} --output killed", 2) as job:
        wait_until(lambda: published_steps("killed"))
        job.signal(1, signal.SIGKILL)
        assert job.wait() != 0
    assert "resuming after update" in run(f"{flags} --output killed", 3)
    assert_same_run("killed", "1")


def test_a_run_resumes_with_other_passes(files):
    flags = f"{flags_for(files)} --precision fp64 --optimizer sgd"
    run(f"{flags} --max-steps 6 --output unbroken")
    run(f"{flags} --max-steps 3 --passes none --output out")
    run(f"{flags} --max-steps 6 --activation-checkpointing --output out")
    assert_close(weights("out"), weights("unbroken"), 1e-12)


def test_checkpointing_counts_batch_norm_once():
    kind = zoo.ZOO["resnet18"]
    data = kind.data()
    lockstep.write_data("a.h5", data)
    lockstep.export(kind.model(0.0), {name: rows[:2] for name, rows in data.items()}, "m.pt2")
    for name, more in (("plain", ""), ("again", "--activation-checkpointing")):
        run(
            f"--model m.pt2 --train a.h5 --batch-size 3 --max-steps 2 --optimizer sgd --threads 1 "
            f"{more} --output {name}",
            2,
        )
    assert_close(weights("again"), weights("plain"), 1e-6)


def test_inspect_lists_the_passes_and_wrong_ones_are_refused(files):
    for model in ("loss", "scores"):
        said = run(f"inspect {files}/{model}.pt2")
        for line in (
            "gelu: applies in 2 places",
            "chunked-loss: applies",
            "rows: applies throughout",
            "rotary: does not",
        ):
            assert f"pass {line}" in said
    refused(f"{flags_for(files)} --passes row", "--passes", "Did you mean 'rows'?")
    refused("--passes none", "--passes", "exported")
    lockstep.export(torch.nn.Linear(64, 10), torch.zeros(2, 64), "m.pt2")
    refused("--model m.pt2 --activation-checkpointing", "--activation-checkpointing", "no blocks")
