"""Sharded weights give the run that whole ones give."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from jobs import Job
from launch import TRAIN, assert_close, assert_same_run, memory_cap, records, refused, run, summary, weights
from samples import read_hdf5, write_hdf5
from torch import nn
from torch.nn import functional
from zoo import ZOO

import lockstep

# Every matrix is a block, and the larger ones are reduced in several chunks.
SMALL_BLOCKS = "--bucket-size 1KB"
TRANSFORMER = """--model transformer --model-option layers=3 --model-option width=16 --model-option heads=2
    --model-option dropout=0.1 --task tag"""
# An update has seven micro-batches and an epoch's last has two, so some ranks are idle.
BATCHES = "--global-batch 14 --batch-size 2 --no-shuffle --max-steps 5 --log-every 1 --lr 0.01 --clip 0.1"
ALL_ELSE = """--weight-decay 0.1 --group 'blocks.1.*:lr=0.1' --freeze 'blocks.0.up.*' --ema-decay 0.9 --ema-after 1
    --ema-every 1 --eval-ema --eval-every 2 --eval-batch-size 3 --checkpoint-every 3 --keep all"""


@pytest.fixture(scope="module")
def tagging(tmp_path_factory):
    """The flags of a run, and its folder with whole weights. Its second micro-batch has no label."""
    folder, draw = tmp_path_factory.mktemp("tagging"), np.random.default_rng(0)
    ids = draw.integers(2, 30, (31, 9))
    labels = ids % 3
    labels[2:4] = -100
    write_hdf5(folder / "train.h5", input_ids=ids, labels=labels)
    write_hdf5(folder / "valid.h5", input_ids=ids[:10, ::-1], labels=ids[:10, ::-1] % 3)
    flags = f"{TRANSFORMER} --train {folder}/train.h5 --valid {folder}/valid.h5 {BATCHES} {ALL_ELSE} {SMALL_BLOCKS}"
    run(f"{flags} --reproducible --output {folder}/exact", 2)
    run(f"{flags} --precision fp64 --output {folder}/fp64")
    return flags, folder


def assert_same_bits(folder, other):
    assert_same_run(folder, other)
    for name in ("best", "ema"):
        assert_close(weights(folder, name), weights(other, name), 0)


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [(1, "full"), (2, "full --backend mpi"), (3, "node --model-option recompute=true"), (5, "full")],
)
def test_one_node_matches_and_can_have_the_same_bits(tagging, ranks, flags):
    common, expected = tagging
    run(f"{common} --sharding {flags} --precision fp64 --output fp64", ranks)
    for name in ("last", "best", "ema"):
        assert_close(weights("fp64", name), weights(expected / "fp64", name))
    run(f"{common} --sharding {flags} --reproducible --output exact", ranks)
    assert_same_bits("exact", expected / "exact")


@pytest.mark.parametrize(("ranks", "mode"), [(5, "full"), (4, "node"), (2, "node")])
def test_two_nodes_match_and_can_have_the_same_bits(tagging, cluster, ranks, mode):
    common, expected = tagging
    run(f"{common} --sharding {mode} --precision fp64 --output fp64", ranks, prefix=cluster)
    assert_close(weights("fp64"), weights(expected / "fp64"))
    assert summary("fp64")["nodes"] == 2
    run(f"{common} --sharding {mode} --reproducible --output exact", ranks, prefix=cluster)
    assert_same_bits("exact", expected / "exact")


def test_nodes_may_send_bf16_and_must_be_even(tagging, cluster):
    common, expected = tagging
    run(f"{common} --sharding node --wire bf16 --max-steps 1 --output out", 4, prefix=cluster)
    rounded, exact = (records(each, "train")[0]["grad_norm"] for each in ("out", expected / "exact"))
    assert rounded == pytest.approx(exact, rel=1e-2) and rounded != pytest.approx(exact, rel=1e-6)
    refused(f"{common} --sharding node", "as many ranks on every node", ranks=3, prefix=cluster)


@pytest.mark.parametrize(("saved", "resumed"), [("optimizer", "full"), ("full", "optimizer"), ("full", "node")])
def test_a_checkpoint_resumes_in_any_mode_on_any_rank_count(tagging, saved, resumed):
    common, expected = tagging
    run(f"{common} --reproducible --sharding {saved} --max-steps 3 --shard-size 8KB --output out", 3)
    assert "resuming after update 3" in run(f"{common} --reproducible --sharding {resumed} --output out", 2)
    assert_same_bits("out", expected / "exact")
    assert not list(Path("out").glob("last-*")) and summary("out")["tested_weights"] == "best.safetensors"


def test_large_weights_are_written_in_shards_that_every_reader_takes(tagging):
    common, expected = tagging
    flags = f"{common} --reproducible --sharding full --shard-size 8KB --output out"
    run(flags, 2)
    assert summary("out")["tested_weights"] == "best.safetensors.index.json"
    files = set(json.loads(Path("out/best.safetensors.index.json").read_text())["weight_map"].values())
    assert len(files) > 3 and not Path("out/best.safetensors").exists()
    torch.testing.assert_close(lockstep.load("out"), lockstep.load(expected / "exact"), rtol=0, atol=0)
    assert "has already ended" in run(flags, 3)
    assert "blocks.2.down.weight" in run("inspect out/last.safetensors.index.json")

    run(f"predict out {expected}/valid.h5 --batch-size 4 --threads 1 --output sharded.h5", 2)
    run(f"predict {expected}/exact {expected}/valid.h5 --batch-size 4 --threads 1 --output whole.h5")
    np.testing.assert_array_equal(read_hdf5("sharded.h5")["predictions"], read_hdf5("whole.h5")["predictions"])
    run(f"{common} --sharding full --init-from out/ema.safetensors.index.json --max-steps 0 --output again", 3)
    assert_close(weights("again"), weights("out", "ema"), 0)

    # Frozen weights are written once.
    first, second = (Path(f"out/checkpoints/step-0000000{step}/shard-00000.h5") for step in (3, 5))
    assert first.samefile(second)


class Strange(nn.Module):
    """It takes a branch by its data, uses a layer twice and one never, and reads weights through views and as data."""

    def __init__(self, _):
        super().__init__()
        self.low, self.high, self.twice, self.unused = (nn.Linear(24, 24) for _ in range(4))
        self.queries, self.places, self.table = (nn.Parameter(torch.randn(size, 24) / 4) for size in (3, 5, 30))
        self.temperature = nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        x = x + self.places
        x = torch.cond(x.mean() > 0, lambda x: self.high(x), lambda x: self.low(x), (x,))
        x = self.twice(self.twice(x).tanh()).unsqueeze(1)
        x = functional.scaled_dot_product_attention(self.queries.expand(x.shape[0], 1, 3, 24), x, x).mean((1, 2))
        return {"logits": x @ self.table.t()[:, 4:7] * self.temperature, "temperature": self.temperature}


def exported(name):
    torch.manual_seed(0)
    if name == "strange":
        model, data, flags = Strange(0), {"x": torch.randn(12, 5, 24), "y": torch.arange(12) % 3}, ""
    else:
        model, data, flags = ZOO[name].model(0.1), ZOO[name].data(), ZOO[name].flags
    lockstep.export(model, {key: each[:2] for key, each in data.items() if key != "y"}, "m.pt2")
    write_hdf5("d.h5", **{key: each.numpy() for key, each in data.items()})
    return f"--model m.pt2 --train d.h5 --valid d.h5 {flags} {SMALL_BLOCKS} --max-steps 3 --lr 0.01 --log-every 1"


@pytest.mark.parametrize(
    ("name", "variants"),
    [
        ("gpt2", ["", "--passes none --activation-checkpointing", "--precision bf16", "--precision fp16"]),
        ("llama", ["--activation-checkpointing", "--precision bf16 --activation-checkpointing"]),
        ("lstm", ["--optimizer sgd --momentum 0.9"]),
        ("strange", ["", "--precision bf16"]),
    ],
)
def test_an_exported_model_has_the_same_bits(name, variants):
    flags = f"{exported(name)} --global-batch 8 --batch-size 2 --reproducible"
    for index, variant in enumerate(variants):
        run(f"{flags} {variant} --output whole-{index}")
        run(f"{flags} {variant} --sharding full --output sharded-{index}", 3)
        assert_same_run(f"sharded-{index}", f"whole-{index}")


@pytest.mark.parametrize("tied", [True, False])
def test_a_large_vocabulary_is_sent_and_saved_in_pieces_that_split_its_rows(tied):
    torch.manual_seed(0)
    sizes = {"hidden_size": 18, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=60_001, pad_token_id=30_000, tie_word_embeddings=tied, **sizes)
    ids = torch.randint(60_001, (52, 16))
    ids[:, 1:5] = torch.tensor([0, 20_001, 30_000, 60_000])
    data = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}
    lockstep.export(transformers.LlamaForCausalLM(config), {key: rows[:2] for key, rows in data.items()}, "m.pt2")
    lockstep.write_data("d.h5", data)
    # Of three ranks, the first has two chunks of scores, the second one, and the third is idle.
    flags = """--model m.pt2 --train d.h5 --task language-model --global-batch 26 --batch-size 20 --max-steps 2
        --precision fp64 --optimizer sgd --lr 0.5 --bucket-size 256KB"""
    run(f"{flags} --output whole")
    for ranks in (1, 3):
        run(f"{flags} --sharding full --output sharded-{ranks}", ranks)
        assert_close(weights(f"sharded-{ranks}"), weights("whole"), 1e-12)


def test_batch_norm_of_each_micro_batch_matches_and_what_cannot_be_sharded_is_refused():
    flags = f"{exported('cnn')} --global-batch 8"
    run(f"{flags} --batch-size 4 --precision fp64 --output whole")
    run(f"{flags} --batch-size 4 --precision fp64 --sharding full --output sharded", 2)
    assert_close(weights("sharded"), weights("whole"))
    refused(f"{flags} --sharding full", "--sharding full cannot cover batch norm over the global batch")
    refused(f"{flags} --sharding full --sync-batch-norm", "cannot cover --sync-batch-norm")
    refused(f"{exported('eegnet')} --sharding full", "writes to its weights")
    refused("--sharding node", "--sharding node", "neither exported nor the built-in transformer")


def test_a_gradient_that_is_not_finite_is_named_or_skipped():
    class Root(nn.Linear):
        def forward(self, x):
            return super().forward(x) + (self.weight[0] * x[:, :1]).abs().sqrt()

    lockstep.export(Root(3, 3), torch.randn(2, 3), "m.pt2")
    write_hdf5("d.h5", x=np.array([[1.0, 2, 3], [1, 2, 4], [0, 2, 3], [1, 3, 3]]), y=[0, 1, 2, 0])
    flags = "--model m.pt2 --train d.h5 --no-shuffle --batch-size 1 --max-steps 3 --sharding full"
    assert "in update 2, the gradient of 'weight' is not finite" in run(flags, 2, code=1)
    run(f"{flags} --on-nonfinite skip --output out", 2)
    assert summary("out")["skipped_steps"] == 1 and np.isfinite(weights("out")["weight"]).all()


def test_the_watchdog_names_a_frozen_rank(tagging):
    with Job(f"{tagging[0]} --sharding full --max-steps 100000 --eval-every 1000 --stall-timeout 1s", 2) as job:
        job.wait_for("Length:")
        job.signal(1, signal.SIGSTOP)
        assert job.wait() != 0 and re.search("rank 1 on .* does not answer", job.output)


def test_a_job_that_cannot_fit_names_flags_with_which_it_does(tagging):
    prlimit, cap = memory_cap(700 << 20)
    flags = f"""--model transformer --model-option layers=16 --model-option width=512 --task tag --max-steps 1
        --train {tagging[1]}/train.h5 --batch-size 2 --threads 1 --checkpoint-every never --output out"""
    capped = {"ranks": 2, "program": prlimit}
    refused(f"{cap} {TRAIN} {flags} --ema-decay 0.9 --valid-fraction 0.1", "fit with --sharding full", **capped)

    def estimates(more):
        said = run(f"inspect {tagging[1]}/train.h5 {flags} {more}")
        return {mode: int(size) for mode, size in re.findall(r"--sharding (\w+): (\d+) MB", said)}

    sizes = estimates("--ranks 8 --ranks-per-node 2")
    assert sizes["full"] < sizes["node"] and sizes["full"] < sizes["optimizer"]
    assert list(estimates("--ranks 8 --sharding node")) == ["node"]
