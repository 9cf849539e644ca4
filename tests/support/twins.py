"""PyTorch twins of the built-in models, as functions of a run's weights."""

import torch
from launch import weights
from torch.nn import functional


class Twin:
    def __init__(self, folder, name="last"):
        self.weights = {key: torch.tensor(values) for key, values in weights(folder, name).items()}

    def linear(self, name, x):
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def layer_norm(self, name, x):
        return functional.layer_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def perceptron(self, name, x):
        return self.linear(f"{name}layers.1", self.linear(f"{name}layers.0", x).relu())

    def transformer(self, sequence, causal=False, pooled=False):
        """One sequence with no padding, through one layer of two heads."""
        x = torch.as_tensor(sequence)
        x = self.linear("project", x) if x.is_floating_point() else self.weights["tokens.weight"][x]
        x = x + self.weights["places.weight"][: len(x)]
        q, k, v = self.linear("blocks.0.qkv", self.layer_norm("blocks.0.norm1", x)).view(len(x), 3, 2, -1).unbind(1)
        scores = torch.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
        if causal:
            scores = scores + torch.full((len(x), len(x)), -torch.inf).triu(1)
        x = x + self.linear("blocks.0.mix", torch.einsum("hqk,khd->qhd", scores.softmax(2), v).flatten(1))
        hidden = functional.gelu(self.linear("blocks.0.up", self.layer_norm("blocks.0.norm2", x)))
        x = self.layer_norm("norm", x + self.linear("blocks.0.down", hidden))
        x = x.mean(0) if pooled else x
        if "head.weight" in self.weights:
            return self.linear("head", x)
        return x @ self.weights["tokens.weight"].T + self.weights["token_bias"]
