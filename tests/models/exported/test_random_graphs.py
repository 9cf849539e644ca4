"""Seeded random graphs give eager's loss and gradients, with the passes and without."""

import random

import pytest
import torch
from graphs import assert_as_eager, export
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def attention(q, k, mask, **how):
    q, k = (each.unflatten(2, (2, 4)).permute(0, 2, 1, 3) for each in (q, k))
    return functional.scaled_dot_product_attention(q, k, k.tanh(), mask, **how).transpose(1, 2).flatten(2)


def in_place(x, y):
    z = x + y
    early = z * 3
    z.view(-1, 8)[:, :4].mul_(0.5)
    return z + early


# Each takes a linear layer, two values of [batch, length, 8] and the mask, and gives such a value.
BY_ROWS = [
    lambda layer, x, y, mask: layer(x),
    lambda layer, x, y, mask: torch.addmm(layer.bias, x.reshape(-1, 8), layer.weight).view(x.shape),
    lambda layer, x, y, mask: x.transpose(0, 1).matmul(layer.weight).transpose(0, 1),
    lambda layer, x, y, mask: functional.layer_norm(x + y, (8,), layer.bias),
    lambda layer, x, y, mask: functional.silu(x) * y.tanh(),
    lambda layer, x, y, mask: x * mask[..., None] + mask.sum(1)[:, None, None] / 9,
    lambda layer, x, y, mask: x + torch.arange(x.shape[1])[:, None] * layer.bias,
    lambda layer, x, y, mask: torch.cat([x.chunk(2, 2)[1], y[..., ::2]], 2),
    lambda layer, x, y, mask: x.unflatten(2, (2, 4)).permute(2, 0, 3, 1).softmax(2).permute(1, 3, 2, 0).flatten(2),
    lambda layer, x, y, mask: x - y.unsqueeze(1).expand(-1, 3, -1, -1).sum(1).mean(2, keepdim=True),
    lambda layer, x, y, mask: x.unflatten(2, (2, 4)).permute(2, 0, 1, 3).unbind(0)[1].repeat(1, 1, 2),
    lambda layer, x, y, mask: torch.where(x > 0, x, y).masked_fill(mask[..., None] == 0, 0.5),
    lambda layer, x, y, mask: attention(x, y, mask[:, None, None, :].bool()),
    lambda layer, x, y, mask: attention(x, y, None, is_causal=True),
    lambda layer, x, y, mask: attention(
        x, y, torch.where(mask[:, None, None, :] > 0, layer.bias[:2, None, None], -1e38)
    ),
    lambda layer, x, y, mask: attention(x, y[:, 1:], mask[:, None, None, 1:].bool()),
]
ACROSS_ROWS = [
    lambda layer, x, y, mask: x + layer(y[:, -1])[:, None],
    lambda layer, x, y, mask: x.cumsum(1) / 3,
    lambda layer, x, y, mask: x - y.mean(0),
    lambda layer, x, y, mask: x.transpose(1, 2).reshape(x.shape),
    lambda layer, x, y, mask: torch.cat([x[:, 1:], y[:, :1]], 1),
    lambda layer, x, y, mask: in_place(x, y),
]
ENDINGS = [
    lambda scores, labels: functional.cross_entropy(scores.flatten(0, 1), labels.flatten()),
    lambda scores, labels: functional.cross_entropy(scores[:, :-1].flatten(0, 1), labels[:, 1:].flatten()),
    lambda scores, labels: functional.cross_entropy(scores[:, 1::2].flatten(0, 1) * 2, labels[:, 1::2].flatten()),
    lambda scores, labels: functional.cross_entropy(scores.transpose(1, 2), labels),
    lambda scores, labels: scores[:, 1].square().mean(),
]


class RandomGraph(nn.Module):
    def __init__(self, draw):
        super().__init__()
        rules = [draw.choice(ACROSS_ROWS if draw.random() < 0.15 else BY_ROWS) for _ in range(12)]
        self.steps = [(rule, draw.randrange(index + 1)) for index, rule in enumerate(rules)]
        self.ending = draw.choice(ENDINGS)
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(len(rules) + 2))

    def forward(self, x, mask, labels):
        values = [self.layers[-2](x)]
        for layer, (rule, other) in zip(self.layers, self.steps, strict=False):
            values.append(rule(layer, values[-1], values[other], mask) + 0.5 * values[-1])
        return {"loss": self.ending(self.layers[-1](values[-1]), labels) + 0 * mask.sum() + 0 * labels.sum()}


def case(samples, length):
    mask = (torch.rand(samples, length) < 0.7).long()
    labels = torch.randint(8, mask.shape).masked_fill(torch.rand(mask.shape) < 0.6, -100)
    labels[0, 1] = 0
    return {"x": torch.randn(samples, length, 8), "mask": mask, "labels": labels}


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph(seed):
    torch.manual_seed(seed)
    # Sizes that equal each other, the width or the count of heads must not be mistaken for those.
    model, cases = RandomGraph(random.Random(seed)), [case(3, 7), case(8, 8), case(2, 5), case(1, 6)]
    export(model, cases[0])
    for setting in ("all", "none"):
        assert_as_eager(model, cases, setting, tolerance=1e-4)
