"""Fine-tuning on real text, with pretrained models from the Hugging Face hub."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

#: Each row has `input_ids` and `labels`: a class, or a list with -100 where a token has no label.
Rows = list[dict[str, Any]]
BERT, GPT = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"


def messages(data: Path) -> Rows:
    with (data / "sms_spam.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[:1024]
    ids = transformers.AutoTokenizer.from_pretrained(BERT)(
        [row["text"] for row in rows], truncation=True, max_length=128
    )
    return [
        {"input_ids": each, "labels": int(row["label"] == "spam")}
        for each, row in zip(ids["input_ids"], rows, strict=True)
    ]


def replies(data: Path) -> Rows:
    """A speech is the prompt, and the next one the answer."""
    speeches = (data / "shakespeare.txt").read_text(encoding="utf-8").split("\n\n")[:1025]
    ids = transformers.AutoTokenizer.from_pretrained(GPT)(speeches, truncation=True, max_length=64)["input_ids"]
    return [{"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer} for prompt, answer in pairwise(ids)]


def long_texts(data: Path) -> Rows:
    """The tokens are renumbered, so that the vocabulary suits a small model."""
    text = (data / "shakespeare.txt").read_text(encoding="utf-8")
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(GPT)(text, verbose=False)["input_ids"][: 128 * 1024])
    return [{"input_ids": each, "labels": each} for each in ids.unique(return_inverse=True)[1].view(-1, 1024).tolist()]


def small_llama() -> nn.Module:
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "vocab_size": 8192}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, use_cache=False)
    return transformers.LlamaForCausalLM(config)


def padded(rows: Rows) -> dict[str, Tensor]:
    def column(name: str, filler: int) -> Tensor:
        return nn.utils.rnn.pad_sequence(
            [torch.tensor(row[name]) for row in rows], batch_first=True, padding_value=filler
        )

    ids = column("input_ids", -1)
    by_token = isinstance(rows[0]["labels"], list)
    labels = column("labels", -100) if by_token else torch.tensor([row["labels"] for row in rows])
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long(), "labels": labels}


@dataclass(frozen=True)
class TextWorkload:
    make: Callable[[], nn.Module]
    rows: Callable[[Path], Rows]
    #: For each rank.
    batch: int
    task: str

    def model(self) -> Any:  # noqa: ANN401
        torch.manual_seed(0)
        return self.make().train()


TEXT_WORKLOADS = {
    "sms": TextWorkload(
        lambda: transformers.AutoModelForSequenceClassification.from_pretrained(BERT), messages, 16, "classify"
    ),
    "reply": TextWorkload(
        lambda: transformers.AutoModelForCausalLM.from_pretrained(GPT, use_cache=False), replies, 8, "language-model"
    ),
    "long": TextWorkload(small_llama, long_texts, 2, "language-model"),
}
