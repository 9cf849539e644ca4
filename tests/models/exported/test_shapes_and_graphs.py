import numpy as np
import pandas
import pytest
import torch
from launch import records, refused, run
from samples import TINY_TRANSFORMER, read_hdf5, write_hdf5
from torch import nn
from torch.nn import functional
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import GCNConv, global_mean_pool

import lockstep

ONE_STEP = "--precision fp64 --optimizer sgd --lr 0.1 --clip 0 --max-steps 1"


def assert_one_step(model, loss, folder="out"):
    loss.backward()
    expected = {name: each - 0.1 * each.grad for name, each in model.named_parameters()}
    found = lockstep.load(folder)
    torch.testing.assert_close({name: found[name] for name in expected}, expected, rtol=0, atol=1e-9)


class Steps(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer(2, 3, 2, batch_first=True), nn.Linear(3, 2)

    def forward(self, x, attention_mask):
        return self.head(self.layer(x * attention_mask[..., None])[0])


@pytest.mark.parametrize("layer", [nn.LSTM, nn.RNN])
def test_a_recurrent_layer_learns_a_target_for_each_step(layer):
    torch.manual_seed(0)
    x, y = ([torch.randn(length, 2).double() for length in (3, 9, 1, 4, 6)] for _ in range(2))
    lockstep.write_data("t.h5", {"x": x, "y": y})
    model = Steps(layer).double()
    lockstep.export(model, (torch.randn(2, 5, 2).double(), torch.ones(2, 5).long()), "m.pt2", dynamic_length=True)
    flags = "--model m.pt2 --task regress --train t.h5 --test t.h5 --global-batch 5 --batch-size 2"
    run(f"{flags} {ONE_STEP} --output out", 2)

    def scores():
        return torch.cat([model(each[None], torch.ones(1, len(each)))[0] for each in x])

    assert_one_step(model, functional.mse_loss(scores(), torch.cat(y)))
    lockstep.restore(model, "out")
    assert records("out", "test")[0]["mae"] == pytest.approx((scores() - torch.cat(y)).abs().mean().item())
    run("predict out t.h5 --batch-size 2 --output p.csv", 2)
    found = pandas.read_csv("p.csv")
    np.testing.assert_allclose(found[["y_0", "y_1"]], scores().detach(), atol=1e-9)
    assert found[["row", "position"]].to_numpy()[2:5].tolist() == [[0, 2], [1, 0], [1, 1]]


def test_built_in_models_take_targets_of_any_shape():
    draw = np.random.default_rng(0)
    x = [draw.normal(size=(length, 2)) for length in draw.integers(1, 6, 64)]
    lockstep.write_data("steps.h5", {"x": x, "y": [100 + each[:, 0] for each in x]})
    run(f"--train steps.h5 --test steps.h5 --task regress {TINY_TRANSFORMER} --lr 0.01 --epochs 30 --output steps")
    assert records("steps", "test")[0]["r2"] > 0.9
    write_hdf5("t.h5", x=draw.normal(size=(9, 4)), y=draw.normal(size=(9, 2, 3)))
    run("--train t.h5 --task regress --max-steps 1 --output out")
    run("predict out t.h5 --output p.h5")
    assert read_hdf5("p.h5")["predictions"].shape == (9, 2, 3)

    lockstep.export(nn.Sequential(nn.Linear(4, 6), nn.Unflatten(1, (3, 2))), torch.randn(2, 4), "m.pt2")
    refused("--model m.pt2 --train t.h5 --task regress", "scores of shape [2, 3, 2] for labels of shape [2, 2, 3]")


@pytest.mark.parametrize("path", ["t.h5", "t.npz"])
def test_complex_data_meets_complex_weights(path):
    torch.manual_seed(0)
    model = nn.Linear(3, 2, dtype=torch.cdouble)
    x, y = torch.randn(7, 3, dtype=torch.cdouble), torch.randn(7, 2, dtype=torch.cdouble)
    lockstep.write_data(path, {"x": x, "y": y}) if path == "t.h5" else np.savez(path, x=x, y=y)
    lockstep.export(model, x, "m.pt2")
    run(f"--model m.pt2 --task regress --train {path} {ONE_STEP} --weight-decay 0.5 --output out")
    assert_one_step(model, (model(x) - y).abs().square().mean() / 2 + model.weight.abs().square().sum() / 4)


def test_a_submodule_gets_its_inputs_scaled_as_in_training():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)), 100 + torch.randn(9, 3).double()
    lockstep.write_data("t.h5", {"x": x, "y": x[:, :1] - 100})
    lockstep.export(model, x.float(), "m.pt2", methods={"0": x.float()})
    run(f"--model m.pt2 --task regress --train t.h5 --normalize standard {ONE_STEP} --output out")
    run("predict out t.h5 --method 0 --output p.h5")
    found = lockstep.load("out")
    expected = functional.linear((x - x.mean(0)) / x.std(0, correction=0), found["0.weight"], found["0.bias"])
    np.testing.assert_allclose(read_hdf5("p.h5")["predictions"], expected, atol=1e-9)


class Convolution(nn.Module):
    def __init__(self, pooled):
        super().__init__()
        self.conv, self.norm, self.pooled = GCNConv(2, 3, bias=False), nn.BatchNorm1d(3), pooled

    def forward(self, x, edge_index, batch):
        nodes = self.norm(self.conv(x, edge_index))
        return global_mean_pool(nodes, batch) if self.pooled else nodes


@pytest.mark.parametrize("pooled", [False, True])
def test_classes_of_nodes_and_of_graphs_with_an_idle_rank(pooled):
    torch.manual_seed(0)
    graphs = [
        Data(torch.randn(n, 2).double(), torch.randint(n, (2, edges)), y=torch.randint(3, (1 if pooled else n,)))
        for n, edges in [(4, 9), (1, 0), (7, 5), (3, 2)]
    ]
    model, batch = Convolution(pooled).double(), Batch.from_data_list(graphs)
    lockstep.write_data("t.h5", graphs)
    lockstep.export(model, batch, "m.pt2")
    run(f"--model m.pt2 --train t.h5 --test t.h5 --global-batch 4 {ONE_STEP} --output out", 3)
    assert_one_step(model, functional.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y))
    labels = lockstep.restore(model, "out")(batch.x, batch.edge_index, batch.batch).argmax(1)
    assert records("out", "test")[0]["accuracy"] == pytest.approx((labels == batch.y).double().mean().item())
    run("predict out t.h5 --batch-size 3 --output p.csv")
    assert list(pandas.read_csv("p.csv")["label"]) == labels.tolist()

    graphs[2].edge_index[1, 3] = 7
    lockstep.write_data("odd.h5", graphs)
    refused("--model m.pt2 --train odd.h5", "row 2", "names node 7 of a graph of 7 nodes")
    with pytest.raises(ValueError, match="to_homogeneous"):
        lockstep.write_data("odd.h5", [HeteroData(atom={"x": torch.ones(2, 2)})])


class Masked(nn.Linear):
    def forward(self, data):
        scores = super().forward(data.x)
        return {"loss": functional.cross_entropy(scores[data.train_mask], data.y[data.train_mask]), "logits": scores}


def test_metrics_count_the_nodes_that_the_loss_counts():
    torch.manual_seed(0)
    graphs = [Data(torch.randn(n, 2), y=torch.randint(3, (n,)), train_mask=torch.arange(n) < 4) for n in (9, 30, 17)]
    model, batch = Masked(2, 3), Batch.from_data_list(graphs)
    lockstep.write_data("t.h5", graphs)
    lockstep.export(model, batch, "m.pt2")
    run("--model m.pt2 --train t.h5 --test t.h5 --max-steps 0 --batch-size 2 --output out")
    right = (model(batch)["logits"].argmax(1) == batch.y).double()
    assert records("out", "test")[0]["accuracy"] == pytest.approx(right[batch.train_mask].mean().item())
    assert right[batch.train_mask].mean() != right.mean()


class Stopping(nn.Linear):
    def forward(self, x):
        u = super().forward(x.requires_grad_()).tanh()
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        with torch.no_grad():
            scale = u.abs() + 1
        return (slope * u.detach() / scale).square().mean()


class HalfGathered(nn.Linear):
    def forward(self, x):
        scores = super().forward(x) @ lockstep.all_gather(x).T
        return functional.cross_entropy(scores, torch.arange(x.shape[0]))


def test_export_keeps_stopped_gradients_and_names_what_it_cannot_do():
    torch.manual_seed(0)
    model, x = Stopping(2, 1).double(), torch.randn(5, 2).double()
    lockstep.write_data("t.h5", {"x": x})
    lockstep.export(model, x, "m.pt2")
    run(f"--model m.pt2 --train t.h5 {ONE_STEP} --output out")
    assert_one_step(model, model(x))
    with pytest.raises(lockstep.ExportError, match="would not be that of the whole batch"):
        lockstep.export(HalfGathered(2, 2), torch.randn(3, 2), "m.pt2")
    with pytest.raises(lockstep.ExportError, match="no further method"):
        lockstep.export(model, x, "m.pt2", methods={"encode": x})
