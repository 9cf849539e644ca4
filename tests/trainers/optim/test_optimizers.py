import copy
from pathlib import Path

import pytest
import torch
from launch import assert_close, records, refused, run, summary, weights
from reference import FLAGS, Reference
from torch import optim
from transformers import optimization

RUN = f"{FLAGS} --precision fp64 --max-steps 50 --lr 0.02 --checkpoint-every never"

OPTIMIZERS = {
    "adamw --beta1 0.8 --beta2 0.95 --eps 1e-6": (optim.AdamW, {"betas": (0.8, 0.95), "eps": 1e-6}),
    "adam": (optim.Adam, {}),
    "sgd": (optim.SGD, {}),
    "sgd --momentum 0.9": (optim.SGD, {"momentum": 0.9}),
    "sgd --momentum 0.9 --nesterov": (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    "adagrad": (optim.Adagrad, {}),
    "rmsprop": (optim.RMSprop, {}),
    "rmsprop --momentum 0.5": (optim.RMSprop, {"momentum": 0.5}),
}

SCHEDULES = {
    "constant --warmup 7": lambda o: optimization.get_constant_schedule_with_warmup(o, 7),
    "linear --warmup 0.15": lambda o: optimization.get_linear_schedule_with_warmup(o, 8, 50),
    "cosine --warmup 5": lambda o: optimization.get_cosine_schedule_with_warmup(o, 5, 50),
    "cosine-restarts --cycles 3 --warmup 5": lambda o: optimization.get_cosine_with_hard_restarts_schedule_with_warmup(
        o, 5, 50, 3
    ),
    "polynomial --power 2 --min-lr 0.001 --warmup 5": lambda o: optimization.get_polynomial_decay_schedule_with_warmup(
        o, 5, 50, 0.001, 2
    ),
    "piecewise --milestones 10:0.5,30:0.25": lambda o: optim.lr_scheduler.MultiStepLR(o, [10, 30], 0.5),
}


def check(flags, expected, reference, gpu_kernels=False):
    for ranks in (1, 3):
        run(f"{RUN} {flags} --output {ranks}", ranks)
        assert_close(weights(str(ranks)), expected)
        rates = [line["lr"] for line in records(str(ranks), "train")]
        assert rates == pytest.approx([line["lr"] for line in reference.log], abs=1e-15)
    if gpu_kernels:
        run(f"{RUN} {flags} --output aten", env={"LOCKSTEP_TEST_ATEN_RULE": "1"})
        assert_close(weights("aten"), expected)


@pytest.mark.parametrize("flags", OPTIMIZERS)
def test_each_optimizer_matches_pytorch(flags):
    kind, settings = OPTIMIZERS[flags]
    reference = Reference()
    expected = reference.train(kind(reference.groups(), 0.02, weight_decay=0.01, **settings), 50)
    check(f"--optimizer {flags} --weight-decay 0.01", expected, reference, gpu_kernels=True)


@pytest.mark.parametrize("flags", SCHEDULES)
def test_each_schedule_matches_transformers(flags):
    reference = Reference()
    optimizer = optim.AdamW(reference.groups(), 0.02, weight_decay=0)
    expected = reference.train(optimizer, 50, after_update=SCHEDULES[flags](optimizer).step)
    check(f"--schedule {flags}", expected, reference)


def test_the_plateau_schedule_matches_pytorch():
    reference = Reference()
    optimizer = optim.AdamW(reference.groups(), 0.3, weight_decay=0)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, min_lr=0.02)

    def validate():
        plateau.step(torch.nn.functional.cross_entropy(reference.model(reference.x), reference.y).item())

    expected = reference.train(optimizer, 50, after_update=validate)
    assert len({line["lr"] for line in reference.log}) > 2
    flags = "--schedule plateau --plateau-factor 0.5 --plateau-patience 1 --min-lr 0.02"
    check(f"{flags} --lr 0.3 --valid data.h5 --eval-every 1", expected, reference)


def test_groups_and_freezing_match_pytorch():
    reference = Reference()
    first, middle, last = reference.model.layers
    first.requires_grad_(False)
    groups = [
        {"params": [middle.weight], "weight_decay": 0.1},
        {"params": [middle.bias], "weight_decay": 0},
        {"params": last.parameters(), "lr": 0.05, "weight_decay": 0.3},
    ]
    expected = reference.train(optim.AdamW(groups, 0.02), 50)
    check("--weight-decay 0.1 --freeze 'layers.0.*' --group 'layers.2.*:lr=0.05,weight-decay=0.3'", expected, reference)
    log = Path("3/run.log").read_text()
    assert "layers.0.weight [9, 6] frozen" in log and "layers.2.bias [3] lr 0.05 weight-decay 0.3" in log


def test_the_average_follows_its_formula_and_can_be_evaluated():
    reference = Reference()
    average = copy.deepcopy(reference.model)
    acts_after_warm_up = []

    def after_update():
        earlier = len(reference.log) - 1
        if earlier % 3:
            return
        decay = min(0.85, 1 - (1 + earlier - 10) ** (-2 / 3)) if acts_after_warm_up else 0
        if earlier > 10:
            acts_after_warm_up.append(earlier)
        for own, live in zip(average.parameters(), reference.model.parameters(), strict=True):
            own.data = decay * own.data + (1 - decay) * live.data

    expected = reference.train(optim.AdamW(reference.groups(), 0.02, weight_decay=0), 50, after_update=after_update)
    flags = "--ema-decay 0.85 --ema-after 10 --ema-every 3 --eval-ema --valid data.h5 --test data.h5"
    check(flags, expected, reference, gpu_kernels=True)
    loss = torch.nn.functional.cross_entropy(average(reference.x), reference.y).item()
    for folder in ("1", "3", "aten"):
        assert_close(weights(folder, "ema"), {name: value.numpy() for name, value in average.state_dict().items()})
        assert records(folder, "valid")[-1]["loss"] == pytest.approx(loss, abs=1e-8)
        assert summary(folder)["test"]["loss"] == pytest.approx(summary(folder)["best"]["loss"], abs=1e-12)


def test_mixed_precision_ends_within_a_point_of_fp32():
    for precision in ("fp32", "bf16", "fp16"):
        run(f"--precision {precision} --epochs 10 --model-option hidden=128 --output {precision}", 2)
    exact = summary("fp32")["test"]
    for precision in ("bf16", "fp16"):
        result = summary(precision)["test"]
        assert abs(result["accuracy"] - exact["accuracy"]) <= 0.01 and result["loss"] != exact["loss"]
        assert weights(precision)["layers.0.weight"].dtype == "float32"
    assert records("fp16")[0]["loss_scale"] > 1


def test_synchronised_batch_norm_equals_one_rank_with_the_whole_batch():
    flags = "--model cnn --model-option channels=4 --model-option batch-norm=true --precision fp64 --optimizer sgd"
    flags += " --lr 0.1 --epochs 1 --global-batch 90"
    run(f"{flags} --output whole")
    run(f"{flags} --sync-batch-norm --output spread", 3)
    assert_close(weights("spread"), weights("whole"))


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("--optimizer lion", ["'lion'", "adamw, adam, sgd, adagrad, rmsprop"]),
        ("--schedule cosin", ["Did you mean 'cosine'", "plateau"]),
        ("--metrics accuracy,f2", ["'f2'", "f1_macro", "ndcg@K"]),
        ("--metrics f1", ["two classes"]),
        ("--metrics r2", ["does not suit"]),
        ("--freeze 'encoder.*'", ["matches nothing", "layers.0.weight"]),
        ("--group 'head.*:lr=1'", ["matches nothing", "layers.2.bias"]),
        ("--ema-every 5", ["--ema-decay"]),
        ("--loss-scale 8", ["--precision fp16"]),
        ("--sync-batch-norm", ["no batch norm"]),
        ("--schedule plateau", ["needs validation"]),
    ],
)
def test_bad_names_are_refused_before_training(flags, phrases):
    refused(flags, *phrases)
    assert not Path("runs").exists()
