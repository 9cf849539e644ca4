"""The benchmark's models in PyTorch. Their weights have the names of their twins in C++."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Mlp(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for index, layer in enumerate(self.layers):
            x = layer(x.relu_() if index else x)
        return x


class Cnn(Mlp):
    def __init__(self) -> None:
        super().__init__(32 * 7 * 7, 128, 10)
        self.convolutions = nn.ModuleList([nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)])

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(memory_format=torch.channels_last)
        for convolution in self.convolutions:
            x = functional.max_pool2d(convolution(x), 2).relu()
        return super().forward(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            self.qkv(self.norm1(x)).view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind(0)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):
    def __init__(
        self,
        layers: int = 4,
        width: int = 128,
        heads: int = 4,
        length: int = 64,
        vocabulary: int = 256,
        tied: bool = False,
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.places = nn.Embedding(length, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)
        if tied:
            self.tokens.weight = self.head.weight

    def forward(self, ids: Tensor) -> Tensor:
        x: Tensor = self.tokens(ids) + self.places.weight
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class Bert(nn.Module):
    """Transformers' own, in the shape of BERT-Tiny. With no dropout, the contenders' losses can be compared."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertForSequenceClassification

        super().__init__()
        sizes = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512}
        self.bert = BertForSequenceClassification(
            BertConfig(**sizes, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
        )

    def forward(self, ids: Tensor) -> Tensor:
        return self.bert(ids).logits


@dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]
    sample: tuple[int, ...]
    classes: int
    batch: int
    updates: int
    #: Whether it has a twin in C++.
    built_in: bool = True

    def data(self, samples: int) -> dict[str, Tensor]:
        if self.model is Bert:
            return {"x": torch.randint(30522, (samples, *self.sample)), "y": torch.randint(self.classes, (samples,))}
        if self.model is Gpt:
            return {name: torch.randint(self.classes, (samples, *self.sample)) for name in "xy"}
        return {"x": torch.randn(samples, *self.sample), "y": torch.randint(self.classes, (samples,))}


WORKLOADS = {
    "mlp": Workload(lambda: Mlp(784, 256, 256, 10), sample=(784,), classes=10, batch=32, updates=300),
    "wide": Workload(lambda: Mlp(4096, 2048, 2048, 4096), sample=(4096,), classes=4096, batch=32, updates=12),
    "cnn": Workload(Cnn, sample=(1, 28, 28), classes=10, batch=32, updates=100),
    "gpt": Workload(Gpt, sample=(64,), classes=256, batch=8, updates=25),
    "bert": Workload(Bert, sample=(64,), classes=2, batch=8, updates=25, built_in=False),
}
