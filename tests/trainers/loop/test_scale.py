"""Reproducible bits, several nodes, many ranks, and where the time goes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from launch import ROOT, TRAIN, WITHOUT_HOSTFILE, assert_close, records, refused, run, summary, weights
from reference import FLAGS, Reference
from samples import TINY_TRANSFORMER

SAME_BITS = """--reproducible --global-batch 100 --batch-size 12 --model-option hidden=33,17 --model-option dropout=0.3
    --weight-decay 0.1 --ema-decay 0.9 --ema-after 2 --ema-every 1 --valid-fraction 0.1 --metrics perplexity
    --bucket-size 4KB --log-every 1 --epochs 2"""


def files_of(folder):
    return [
        Path(folder, name).read_bytes()
        for name in ("last.safetensors", "best.safetensors", "ema.safetensors", "metrics.jsonl")
    ]


@pytest.fixture(scope="module")
def on_one_rank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one") / "out"
    run(f"{SAME_BITS} --output {folder}")
    return files_of(folder)


@pytest.mark.parametrize(("ranks", "backend"), [(2, "auto"), (3, "auto"), (3, "mpi"), (4, "auto"), (8, "auto")])
def test_reproducible_files_are_identical_on_any_rank_count(ranks, backend, on_one_rank):
    run(f"{SAME_BITS} --backend {backend} --output out", ranks)
    assert files_of("out") == on_one_rank


def test_reproducible_files_are_identical_on_two_nodes(cluster, on_one_rank):
    run(f"{SAME_BITS} --output out", 5, prefix=cluster)
    assert summary("out")["nodes"] == 2 and files_of("out") == on_one_rank


def test_reproducible_files_are_identical_when_the_count_changes_at_a_resume(on_one_rank):
    for ranks, length in ((3, "--max-steps 7"), (1, "--max-steps 16"), (4, "")):
        run(f"{SAME_BITS} {length} --output out", ranks)
    assert files_of("out") == on_one_rank
    refused(f"{SAME_BITS} --epochs 3 --threads 2 --output out", "--threads")


def test_reproducible_is_the_same_run_up_to_rounding_and_is_needed_for_the_bits(on_one_rank):
    plain = SAME_BITS.replace("--reproducible", "")
    run(f"{plain} --output plain", 3)
    assert files_of("plain")[0] != on_one_rank[0]
    run(f"{plain} --precision fp64 --output wide")
    run(f"{SAME_BITS} --precision fp64 --output ordered", 2)
    assert_close(weights("ordered"), weights("wide"))


def test_reproducible_covers_padding_ties_bf16_and_recomputing():
    Path("a.txt").write_text((ROOT / "io" / "digits" / "digits.csv").read_text()[:900])
    flags = f"{TINY_TRANSFORMER} --model-option dropout=0.2 --task language-model --format text"
    flags += " --train a.txt --max-length 16 --reproducible --global-batch 10 --batch-size 3 --epochs 2"
    run(f"{flags} --output 1")
    run(f"{flags} --model-option recompute=true --output 3", 3)
    run(f"{flags} --precision bf16 --output half-1")
    run(f"{flags} --precision bf16 --model-option recompute=true --output half-2", 2)
    assert_close(weights("3"), weights("1"), 0)
    assert_close(weights("half-2"), weights("half-1"), 0)


def test_what_cannot_take_effect_is_refused():
    refused("--reproducible --model cnn --model-option batch-norm=true", "batch norm")
    refused("--reproducible --wire bf16", "--reproducible cannot cover")
    refused("--wire bf16", "one node", ranks=2)
    refused("--tf32", "GPUs")


@pytest.mark.parametrize("hosts", ["node1:2,node2:2", "node1:1,node2:3", "node1:2,node2:1,node3:2"])
def test_nodes_of_any_size_match_pytorch(cluster, hosts):
    reference = Reference()
    expected = reference.train(torch.optim.SGD(reference.groups(), lr=0.1, momentum=0.9), 12)
    ranks = sum(map(int, re.findall(r":(\d)", hosts)))
    mpirun = f"mpirun --host {hosts} --map-by slot --rank-by node -np {ranks}"
    launcher = [cluster[0], "--nodes", 3, "--", *WITHOUT_HOSTFILE, *mpirun.split()]
    run(
        f"{FLAGS} --precision fp64 --optimizer sgd --lr 0.1 --momentum 0.9 --max-steps 12 --output out", prefix=launcher
    )
    assert (summary("out")["backend"], summary("out")["ranks"]) == ("shared-memory+mpi", ranks)
    assert_close(weights("out"), expected)


def test_a_byte_crosses_the_link_once_for_each_node_and_update(cluster):
    def bytes_an_update(ranks, more=""):
        flags = f"--model-option hidden=1024,1024 --max-steps 20 --test-fraction 0 --checkpoint-every never {more}"
        counter = "ip netns exec node2 cat /sys/class/net/eth0/statistics/tx_bytes"
        script = f'mpirun --oversubscribe -np {ranks} "$0" {flags} && {counter} > sent'
        run(["bash", "-c", script, TRAIN], program=cluster[1], prefix=cluster[:1])
        return int(Path("sent").read_text()) / 20

    model = 4 * (65 * 1024 + 1025 * 1024 + 1025 * 10)
    assert bytes_an_update(2) == pytest.approx(model, rel=0.1)
    assert bytes_an_update(4, "--accumulate 3") == pytest.approx(model, rel=0.1)
    assert bytes_an_update(4, "--wire bf16") == pytest.approx(0.75 * model, rel=0.1)


def test_bf16_on_the_wire_rounds_only_what_travels():
    reference = Reference(torch.float32)
    start = reference.weights()
    flags = f"{FLAGS} --optimizer sgd --lr 1 --clip 0 --max-steps 1 --backend mpi"
    run(f"{flags} --wire bf16 --output out", 3)
    expected = reference.train(torch.optim.SGD(reference.groups(), lr=1), 1, clip=1e9)
    error, step = (
        max(np.abs(each[name] - expected[name]).max() for name in expected) for each in (weights("out"), start)
    )
    assert 1e-6 < error < step / 256


def test_32_ranks_match_one_and_resume_on_five():
    flags = "--global-batch 256 --batch-size 8 --precision fp64 --model-option hidden=32"
    run(f"{flags} --max-steps 7 --output one")
    run(f"{flags} --max-steps 7 --output many", 32, timeout=220)
    assert_close(weights("many"), weights("one"))
    run(f"{flags} --max-steps 14 --output one")
    run(f"{flags} --max-steps 14 --output many", 5)
    assert summary("many")["resumed_from_step"] == 7
    assert_close(weights("many"), weights("one"))


def test_the_trace_and_the_summary_split_each_update():
    run("--max-steps 6 --accumulate 2 --valid-fraction 0.1 --backend mpi --bucket-size 64KB --trace --output out", 2)
    events = [each for each in json.loads(Path("out/trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    phases = ["data", "forward", "backward", "waiting", "optimizer"]
    for rank in (0, 1):
        mine = [each for each in events if each["pid"] == rank]
        assert {each["name"] for each in mine} == {*phases, "evaluation", "checkpoint", "reduce-scatter", "all-gather"}
        passes = [each for each in mine if each["name"] == "backward"]
        assert [each["args"]["update"] for each in passes] == [update for update in range(1, 7) for _ in range(2)]
        # Nothing is sent before an update's last micro-batch.
        first_sent = min(each["ts"] for each in mine if each["name"] == "reduce-scatter")
        assert first_sent > passes[1]["ts"]
    for timing in [summary("out")["timing"], *summary("out")["timing_by_rank"]]:
        assert all(timing[f"{phase}_ms"] > 0 for phase in phases)
    assert len(summary("out")["timing_by_rank"]) == 2 and len(records("out", "valid")) == 1
