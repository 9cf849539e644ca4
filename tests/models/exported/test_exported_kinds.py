"""Every kind of model, exported by the companion, against eager mode."""

import pytest
import torch
from launch import assert_close, records, run, summary, weights
from reference import seed_micro_batch
from torch.utils._python_dispatch import TorchDispatchMode
from zoo import ZOO

import lockstep

SGD = "--model m.pt2 --train a.h5 --no-shuffle --optimizer sgd --clip 0 --log-every 1 --checkpoint-every never"


def prepare(name, dropout):
    torch.manual_seed(0)
    kind = ZOO[name]
    model, data = kind.model(dropout), kind.data()
    shorter = 5 if "input_ids" in data or kind.export else None
    example = {key: rows[:2, :shorter] if rows.dim() > 1 else rows[:2] for key, rows in data.items() if key != "y"}
    lockstep.export(model, example, "m.pt2", **kind.export)
    lockstep.write_data("a.h5", data)
    return model, data, f"{SGD} {kind.flags}"


def loss_of(model, data, rows):
    output = model(**{key: values[rows] for key, values in data.items() if key != "y"})
    return torch.nn.functional.cross_entropy(output, data["y"][rows]) if "y" in data else output["loss"]


def state_of(model):
    return {name: values.numpy() for name, values in model.state_dict().items()}


@pytest.mark.parametrize("name", ZOO)
def test_loss_and_gradients_match(name):
    """Only the dropout inside an LSTM draws from PyTorch's generator."""
    model, data, flags = prepare(name, 0.2 if name == "lstm" else 0.0)
    run(f"{flags} --batch-size 3 --max-steps 1 --lr 1 --test a.h5 --eval-batch-size 5 --threads 1 --output out")
    torch.set_num_threads(1)
    seed_micro_batch(0, 0)
    loss = loss_of(model.train(), data, slice(3))
    loss.backward()
    # At a rate of 1, the weights differ by what the gradients do.
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert records("out", "train")[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert_close(weights("out"), state_of(model), 1e-5)

    model.load_state_dict(lockstep.load("out"))
    assert summary("out")["test"]["loss"] == pytest.approx(loss_of(model.eval(), data, slice(None)).item(), rel=1e-5)


class AllInFp64(TorchDispatchMode):
    """Transformers casts to fp32 here and there, whatever the model's type."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = {key: torch.float64 if value is torch.float32 else value for key, value in (kwargs or {}).items()}
        return operator(*args, **kwargs)


@pytest.mark.parametrize("name", ZOO)
def test_twenty_updates_on_two_ranks_match_in_fp64(name):
    model, data, flags = prepare(name, 0.0)
    synchronise = "--sync-batch-norm" * any("running_mean" in key for key in model.state_dict())
    run(f"{flags} {synchronise} --batch-size 3 --max-steps 20 --lr 0.01 --precision fp64 --output out", 2)

    model = model.double().train()
    data = {key: values.double() if values.is_floating_point() else values for key, values in data.items()}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for update in range(20):
        optimizer.zero_grad()
        # The VAE's noise is drawn for each micro-batch.
        parts = torch.arange(6).add(update % 2 * 6).chunk(2 if name == "vae" else 1)
        for index, rows in enumerate(parts):
            seed_micro_batch(update, index)
            with AllInFp64():
                (loss_of(model, data, rows) / len(parts)).backward()
        optimizer.step()
    assert_close(weights("out"), state_of(model))
