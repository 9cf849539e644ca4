import numpy as np
import pytest
import torch
from launch import assert_close, records, refused, run, weights
from reference import FLAGS, GLOBAL_BATCH, Reference
from samples import write_hdf5
from sklearn.utils.class_weight import compute_class_weight
from torch import nn
from torch.nn import functional

import lockstep

SGD = "--precision fp64 --optimizer sgd --lr 0.1 --clip 0"


def descend(model, losses):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for loss in losses:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return {name: values.numpy() for name, values in model.state_dict().items()}


@pytest.mark.parametrize(
    ("listed", "smoothing", "ranks"), [("balanced", 0, 3), ("0.2,1,7", 0.1, 3), ("2=7,0=0.2", 0, 1)]
)
def test_uneven_micro_batches_match_the_whole_batch(listed, smoothing, ranks):
    reference = Reference()
    balanced = compute_class_weight("balanced", classes=np.arange(3), y=reference.y.numpy())
    weight = torch.tensor(balanced if listed == "balanced" else [0.2, 1, 7], dtype=torch.float64)
    criterion = nn.CrossEntropyLoss(weight, label_smoothing=smoothing)
    batches = zip(reference.x.split(GLOBAL_BATCH), reference.y.split(GLOBAL_BATCH), strict=True)
    expected = descend(reference.model, (criterion(reference.model(x), y) for x, y in batches))
    flags = f"{FLAGS} {SGD} --epochs 1 --test data.h5 --label-smoothing {smoothing} --output out"
    run(f"{flags} --class-weights {listed}", ranks)
    assert_close(weights("out"), expected)
    loss = criterion(reference.model(reference.x), reference.y).item()
    assert records("out", "test")[0]["loss"] == pytest.approx(loss, rel=1e-9)
    refused(f"{flags} --max-steps 9 --class-weights 1,1,2", "--class-weights")


class Bigrams(nn.Module):
    def __init__(self, penalty=0.0):
        super().__init__()
        self.table, self.penalty = nn.Embedding(7, 7), penalty

    def forward(self, input_ids, labels):
        logits = self.table(input_ids)
        loss = functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return {"loss": loss + self.penalty if self.penalty else loss, "logits": logits}


def test_a_model_s_own_cross_entropy_is_smoothed_and_another_loss_is_refused():
    torch.manual_seed(0)
    ids, model = torch.randint(7, (10, 5)), Bigrams().double()
    write_hdf5("t.h5", input_ids=ids.numpy())
    lockstep.export(model, (ids, ids), "m.pt2")
    flags = (
        f"--train t.h5 --task language-model {SGD} --global-batch 10 --batch-size 3 --max-steps 2 --label-smoothing 0.2"
    )
    run(f"--model m.pt2 {flags} --output out", 2)
    smoothed = nn.CrossEntropyLoss(label_smoothing=0.2)
    losses = (smoothed(model.table(ids)[:, :-1].flatten(0, 1), ids[:, 1:].flatten()) for _ in range(2))
    assert_close(weights("out"), descend(model, losses))
    lockstep.export(Bigrams(0.5), (ids, ids), "other.pt2")
    refused(f"--model other.pt2 {flags} --output other", "has another loss")


def test_odd_weights_are_refused():
    refused("--class-weights 1,2", "2 weights for the 10 classes")
    refused("--class-weights x=2", "class", "'x'")
    refused("--class-weights 1=-2", "above 0")
    refused("--class-weights balanced --task regress", "--class-weights", "--task classify or tag")
    refused("--label-smoothing 1", "--label-smoothing")
