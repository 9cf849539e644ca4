"""Small models of every kind that is exported, each with its data."""

from dataclasses import dataclass, field

import torch
import transformers
from torch import nn
from torch.nn import functional

VOCABULARY = 23
ROWS = 12


class Cnn(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(64, 3))

    def forward(self, images):
        return self.head(self.features(images).view(images.shape[0], -1))


class EegNet(nn.Module):
    """It limits a weight's norm by writing to it."""

    def __init__(self, dropout):
        super().__init__()
        self.temporal = nn.Sequential(nn.Conv2d(1, 2, (1, 5), padding="same", bias=False), nn.BatchNorm2d(2))
        self.spatial = nn.Conv2d(2, 4, (3, 1), groups=2, bias=False)
        self.rest = nn.Sequential(nn.BatchNorm2d(4), nn.ELU(), nn.AvgPool2d((1, 4)), nn.Dropout(dropout), nn.Flatten())
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        with torch.no_grad():
            self.spatial.weight.copy_(self.spatial.weight.renorm(2, 0, 0.4))
        return self.head(self.rest(self.spatial(self.temporal(x.unsqueeze(1)))))


class Vae(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(6, 4), nn.Linear(2, 6)

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, 1)
        rebuilt = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean)
        kl = (mean**2 + log_variance.exp() - log_variance - 1).mean() / 2
        return {"loss": functional.mse_loss(rebuilt, x) + kl, "rebuilt": rebuilt, "kl": kl}


class Encoder(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), nn.Linear(8, 3)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype)
        return self.head(self.encoder(x, mask, is_causal=True).mean(1))


class Lstm(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 5, 2, batch_first=True, dropout=dropout), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def mlp(dropout):
    return nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Dropout(dropout), nn.Linear(9, 3))


def from_config(head, kind, **settings):
    def make(dropout):
        config = transformers.AutoConfig.for_model(kind, **settings)
        rates = [name for name, value in vars(config).items() if isinstance(value, float) and "drop" in name]
        config.update(dict.fromkeys(rates, dropout))
        return getattr(transformers, f"AutoModelFor{head}").from_config(config)

    return make


def text_model(head, kind, **more):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 16}
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    return from_config(head, kind, vocab_size=VOCABULARY, num_labels=3, **sizes, **special, **more)


def numbers(name, *shape, labels=None):
    return lambda: {name: torch.randn(ROWS, *shape), labels or "y": torch.randint(3, (ROWS,))}


def tokens(labels):
    def make():
        mask = (torch.arange(7) < torch.randint(4, 8, (ROWS, 1))).long()
        mask[::3] = 1
        ids = torch.randint(2, VOCABULARY, (ROWS, 7)) * mask
        return {"input_ids": ids, "attention_mask": mask, "labels": labels(ids, mask == 0)}

    return make


BY_ROW = tokens(lambda ids, _: ids[:, 0] % 3)
BY_TOKEN = tokens(lambda ids, padding: (ids % 3).masked_fill(padding, -100))
MASKED = tokens(lambda ids, padding: ids.masked_fill(padding | (torch.arange(7) % 2 == 1), -100))
CAUSAL = tokens(lambda ids, padding: ids.masked_fill(padding, -100))


@dataclass
class Kind:
    model: object
    data: object
    flags: str = ""
    export: dict = field(default_factory=dict)


RESNET_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "embedding_size": 4, "hidden_sizes": [4, 4, 8, 8]}
ZOO = {
    "mlp": Kind(mlp, numbers("input", 6)),
    "cnn": Kind(Cnn, numbers("images", 1, 8, 8)),
    "eegnet": Kind(EegNet, numbers("x", 3, 16)),
    "vae": Kind(Vae, lambda: {"x": torch.randn(ROWS, 6)}),
    "encoder": Kind(Encoder, numbers("x", 7, 8), export={"dynamic_length": True}),
    "lstm": Kind(Lstm, numbers("x", 5, 8)),
    "distilbert": Kind(text_model("SequenceClassification", "distilbert", hidden_dim=24), BY_ROW),
    "bert": Kind(text_model("MaskedLM", "bert", intermediate_size=24), MASKED, "--task tag"),
    "esm": Kind(
        text_model("TokenClassification", "esm", intermediate_size=24, position_embedding_type="rotary"),
        BY_TOKEN,
        "--task tag",
    ),
    "gpt2": Kind(text_model("CausalLM", "gpt2"), CAUSAL, "--task language-model"),
    "llama": Kind(
        text_model("CausalLM", "llama", intermediate_size=24, num_key_value_heads=1), CAUSAL, "--task language-model"
    ),
    "resnet18": Kind(
        from_config("ImageClassification", "resnet", num_labels=3, **RESNET_18),
        numbers("pixel_values", 3, 64, 64, labels="labels"),
    ),
}
