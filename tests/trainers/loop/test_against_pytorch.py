import pytest
import torch
from launch import assert_close, records, run, summary, weights
from reference import FLAGS, Reference

OPTIMIZERS = {
    "sgd": ("--lr 0.1 --momentum 0.9", lambda groups: torch.optim.SGD(groups, 0.1, momentum=0.9, weight_decay=0.05)),
    "adamw": ("--lr 0.01", lambda groups: torch.optim.AdamW(groups, 0.01, weight_decay=0.05)),
}


def check_whole_run(optimizer, ranks, extra="", **how):
    flags, make = OPTIMIZERS[optimizer]
    reference = Reference()
    expected = reference.train(make(reference.groups()), 30, clip=0.3)
    flags += " --weight-decay 0.05 --clip 0.3 --epochs 6 --precision fp64 --output out"
    run(f"{FLAGS} --optimizer {optimizer} {flags} {extra}", ranks, **how)
    assert_close(weights("out"), expected)
    for logged, known in zip(records("out", "train"), reference.log, strict=True):
        assert {name: logged[name] for name in known} == pytest.approx(known, abs=1e-8)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    ("ranks", "backend"), [(1, "mpi"), (2, "mpi"), (3, "mpi"), (2, "shared-memory"), (3, "shared-memory")]
)
def test_a_whole_run_matches(optimizer, ranks, backend):
    check_whole_run(optimizer, ranks, f"--backend {backend}")
    assert summary("out")["backend"] == backend


@pytest.mark.parametrize(("optimizer", "ranks"), [("sgd", 2), ("adamw", 3)])
def test_a_whole_run_matches_across_two_nodes(optimizer, ranks, cluster):
    check_whole_run(optimizer, ranks, prefix=cluster)
    assert summary("out")["nodes"] == 2


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_few_updates_match_in_fp32(optimizer):
    flags, make = OPTIMIZERS[optimizer]
    reference = Reference(torch.float32)
    expected = reference.train(make(reference.groups()), 6)
    run(f"{FLAGS} --optimizer {optimizer} {flags} --weight-decay 0.05 --max-steps 6 --output out", 2)
    assert_close(weights("out"), expected, 1e-5)


def test_dropout_gives_the_same_weights_on_any_rank_count():
    flags = "--precision fp64 --global-batch 100 --batch-size 16 --epochs 2 --model-option hidden=32"
    for ranks in (1, 2, 4):
        run(f"{flags} --model-option dropout=0.3 --output {ranks}", ranks)
        assert_close(weights(str(ranks)), weights("1"))
    run(f"{flags} --output plain")
    assert abs(weights("plain")["layers.0.weight"] - weights("1")["layers.0.weight"]).max() > 1e-3


def test_threads_share_the_fused_pass_without_changing_it():
    for threads in (1, 2):
        run(f"--precision fp64 --max-steps 5 --threads {threads} --output {threads}")
    assert_close(weights("2"), weights("1"), 1e-10)
