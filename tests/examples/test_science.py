"""The scientific examples train as they do in a plain PyTorch loop, on any rank count and through a kill."""

import importlib.util
import signal
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from jobs import Job, published_steps, wait_until
from launch import BUILD, ROOT, assert_close, records, refused, run, weights
from samples import read_hdf5
from torch.nn import functional
from torch_geometric.data import Batch

import lockstep

EXACT = "--precision fp64 --no-shuffle --lr 0.01 --weight-decay 0.1"
STAND_IN = BUILD / "tests/gpu/on-stand-in"


def example(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "examples/science" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    torch.manual_seed(0)
    return module


def widened(model):
    return model._apply(lambda each: each.cdouble() if each.is_complex() else each.double())


def assert_trains_as_pytorch(model, flags, batches, loss_of, rank_counts=(1, 3), gpu_flags=""):
    """Two epochs over `batches`. The run is left in `out`."""
    model = widened(model)
    groups = [
        {"params": [each for each in model.parameters() if each.dim() >= 2]},
        {"params": [each for each in model.parameters() if each.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, 0.01, weight_decay=0.1)
    for batch in 2 * batches:
        optimizer.zero_grad()
        loss_of(batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    for ranks in rank_counts:
        run(f"{flags} {EXACT} --epochs 2 --output {ranks}", ranks)
        torch.testing.assert_close(lockstep.load(str(ranks), "last"), dict(model.state_dict()), rtol=0, atol=1e-8)
    Path(str(ranks)).rename("out")

    long = f"{flags} --max-steps 150 --checkpoint-every 5"
    run(f"{long} --output whole", 2)
    with Job(f"{long} --output killed", 2) as job:
        wait_until(lambda: published_steps("killed"))
        job.signal(1, signal.SIGKILL)
        assert job.wait() != 0
    assert "resuming" in run(f"{long} --output killed", 2)
    assert_close(weights("killed"), weights("whole"), 0)
    assert records("whole", "train")[-1]["loss"] < records("whole", "train")[0]["loss"]
    if STAND_IN.exists():
        run(f"{flags} {gpu_flags} --max-steps 2 --device cuda --output gpu", 2, prefix=[STAND_IN])


def test_a_neural_operator_with_complex_weights_predicts_on_a_finer_grid():
    fields = example("fields")
    model, data, fine = fields.NeuralOperator(), fields.heat(23, 16), fields.heat(3, 32)
    lockstep.write_data("heat.h5", data)
    lockstep.write_data("fine.h5", fine)
    lockstep.export(model, data["x"][:2], "m.pt2", dynamic_sizes=True)
    batches = list(zip(data["x"].double().split(10), data["y"].double().split(10), strict=True))
    flags = "--model m.pt2 --task regress --train heat.h5 --test fine.h5 --global-batch 10 --metrics mse"
    assert_trains_as_pytorch(model, flags, batches, lambda batch: functional.mse_loss(model(batch[0]), batch[1]))
    run("predict out fine.h5 --output p.h5", 2)
    expected = lockstep.restore(widened(fields.NeuralOperator()), "out")(fine["x"].double()).detach()
    np.testing.assert_allclose(read_hdf5("p.h5")["predictions"], expected, atol=1e-9, strict=True)
    assert records("out", "test")[0]["mse"] == pytest.approx(functional.mse_loss(expected, fine["y"].double()).item())
    for mode in ("--sharding full", "--precision bf16"):
        run(f"{flags} {mode} --max-steps 2 --output '{mode[2:]}'", 2)


def test_a_gru_on_hourly_values_matches_windows_cut_by_hand():
    series = example("series")
    model = series.Forecaster()
    series.write_load("load.csv", 60)
    lockstep.export(model, torch.randn(2, 5, 2), "m.pt2", dynamic_length=True)
    table = pandas.read_csv("load.csv", float_precision="round_trip")
    stations = [torch.tensor(rows[["warmth", "load"]].to_numpy()) for _, rows in table.groupby("station")]

    def windows(first, end):
        cut = [(rows[at - 24 : at], rows[at : at + 3, 1]) for rows in stations for at in range(first, end - 2)]
        return [torch.stack(each) for each in zip(*cut, strict=True)]

    batches = list(zip(*(each.split(16) for each in windows(24, 48)), strict=True))
    flags = "--model m.pt2 --train load.csv --label load --series station --window 24 --horizon 3 --test-fraction 0.2"
    flags += " --global-batch 16"
    assert_trains_as_pytorch(model, flags, batches, lambda batch: functional.mse_loss(model(batch[0]), batch[1]))
    x, y = windows(48, 60)
    assert records("out", "test")[0]["loss"] == pytest.approx(functional.mse_loss(model(x), y).item())
    run("predict out load.csv --output p.csv")
    last = pandas.read_csv("p.csv").iloc[-1]
    assert (last["row"], last["station"], last["time"]) == (119, "south", "2024-01-03 11:00:00")
    np.testing.assert_allclose(
        last[["load_1", "load_2", "load_3"]].astype(float), model(stations[1][None, -24:])[0].detach()
    )


def test_a_force_field_matches_the_batches_of_pytorch_geometric():
    graphs = example("graphs")
    model, clusters = graphs.ForceField(8), [graphs.cluster() for _ in range(21)]
    lockstep.write_data("clusters.h5", clusters)
    lockstep.export(model, Batch.from_data_list(clusters[:3]), "m.pt2")
    wide = [each.apply(torch.Tensor.double, "pos", "y", "forces") for each in clusters]

    def loss_of(some):
        parts = [some[at : at + 4] for at in range(0, len(some), 4)]
        return sum(len(part) * model(Batch.from_data_list(part))["loss"] for part in parts) / len(some)

    flags = "--model m.pt2 --train clusters.h5 --test clusters.h5 --global-batch 10"
    refused(flags, "no mean over single samples", "--batch-size")
    assert_trains_as_pytorch(model, f"{flags} --batch-size 4", [wide[:10], wide[10:20], wide[20:]], loss_of)
    lockstep.write_data("new.h5", [type(each)(z=each.z, pos=each.pos, edge_index=each.edge_index) for each in clusters])
    run("predict out new.h5 --batch-size 4 --output p.h5", 2)
    found, expected = read_hdf5("p.h5"), model(Batch.from_data_list(wide))
    np.testing.assert_allclose(found["energy"][:, 0], expected["energy"].detach(), atol=1e-7)
    forces = np.concatenate([rows[:count] for rows, count in zip(found["forces"], found["lengths"], strict=True)])
    np.testing.assert_allclose(forces, expected["forces"].detach(), atol=1e-7)
    run(f"{flags} --batch-size 4 --precision bf16 --max-steps 2 --output bf16")


def test_a_physics_informed_network_matches():
    model, points = example("physics").Solution(), torch.rand(23, 1) * torch.pi
    lockstep.write_data("points.h5", {"x": points})
    lockstep.export(model, points[:4], "m.pt2")
    flags = "--model m.pt2 --train points.h5 --test points.h5 --global-batch 10"
    assert_trains_as_pytorch(model, flags, list(points.double().split(10)), lambda x: model(x.clone())["loss"])
    run("predict out points.h5 --output p.h5")
    np.testing.assert_allclose(read_hdf5("p.h5")["predictions"], model(points.double())["u"].detach(), atol=1e-9)
    run("predict out points.h5 --output p.csv")
    assert list(pandas.read_csv("p.csv")) == ["row", "u"]
    run(f"{flags} --sharding full --bucket-size 256 {EXACT} --epochs 2 --output sharded", 2)
    assert_close(weights("sharded"), weights("out"))


def test_two_towers_match_the_whole_batch_in_one_process(cluster):
    towers = example("towers")
    model, data = towers.Towers(), towers.pairs(102)
    lockstep.write_data("pairs.h5", data)
    lockstep.export(
        model, towers.pairs(4), "m.pt2", methods={"embed_spectrum": data["spectrum"][:2], "shapes": data["shape"][:2]}
    )
    # The last update has two samples, so two of three ranks are idle.
    batches = list(zip(*(each.double().split(50) for each in data.values()), strict=True))
    flags = "--model m.pt2 --train pairs.h5 --test pairs.h5 --global-batch 50"
    assert_trains_as_pytorch(model, flags, batches, lambda batch: model(*batch))
    assert records("out", "test")[0]["loss"] == pytest.approx(records("1", "test")[0]["loss"])
    run(f"{flags} {EXACT} --epochs 1 --backend mpi --output moved", 2)
    run(f"{flags} {EXACT} --epochs 2 --output moved", 4, prefix=cluster)
    assert_close(weights("moved"), weights("out"))

    for method, field in (("embed_spectrum", "spectrum"), ("shapes", "shape")):
        lockstep.write_data(f"{field}.h5", {field: data[field]})
        run(f"predict out {field}.h5 --method {method} --output {method}.h5", 2)
        expected = getattr(model, method)(data[field].double()).detach()
        np.testing.assert_allclose(read_hdf5(f"{method}.h5")["predictions"], expected, atol=1e-7)
    refused("predict out pairs.h5 --method embed --output p.csv", "--method", "embed_spectrum")
    refused(f"{flags} --batch-size 10 --output other", "all_gather", "accumulation")
    refused(f"{flags} --sharding full --batch-size 50 --output other", "all_gather")
