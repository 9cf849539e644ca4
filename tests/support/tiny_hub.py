"""Tiny models with tokenizers, saved as the hub has them, and rows for each task."""

import json
import random
from pathlib import Path

import h5py
import tokenizers
import torch
import transformers

WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "table", "quickly", "unbelievable", "Zürich"]
SPECIAL = [
    "<s>",
    "<pad>",
    "</s>",
    "<|im_start|>",
    "<|im_end|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
]
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
CONFIGS = {
    "distilbert": {"dim": 16, "hidden_dim": 24, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 64},
    "bert": SIZES | {"max_position_embeddings": 64},
    "roberta": SIZES | {"max_position_embeddings": 64},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64},
    "llama": SIZES | {"num_key_value_heads": 1, "tie_word_embeddings": True, "max_position_embeddings": 128},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1},
}
HEADS = {"gpt2": "ForCausalLM", "llama": "ForCausalLM", "t5": "ForSeq2SeqLM"}


def tokenizer(template=None, wraps=None, **tokens):
    """Bytes, with the commonest words whole."""
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator([" ".join(WORDS[:9] * 2), "user", "assistant", "system"], trainer)
    if wraps:
        core.post_processor = tokenizers.processors.TemplateProcessing(wraps, special_tokens=[("<s>", 0), ("</s>", 2)])
    tokens = {"bos_token": "<s>", "eos_token": "</s>"} | tokens
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **tokens)


def save_model(kind, folder, dtype=torch.float32, dropout=0.0, **sizes):
    words = {
        "gpt2": tokenizer,
        "llama": lambda: tokenizer(CHATML, eos_token="<|im_end|>", pad_token="<|im_end|>"),
        "t5": lambda: tokenizer(wraps="$A </s>", pad_token="<pad>"),
    }.get(kind, lambda: tokenizer(wraps="<s> $A </s>", pad_token="<pad>"))()
    ids = {f"{name}_token_id": getattr(words, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind] | ids | sizes, vocab_size=len(words))
    config.update(
        {name: dropout for name, value in vars(config).items() if isinstance(value, float) and "drop" in name}
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModel{HEADS.get(kind, 'ForMaskedLM')}").from_config(config)
    if kind == "t5":  # As in Flan-T5, whose configuration Transformers takes to tie them.
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.to(dtype).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def rows_for(task, count=40):
    draw = random.Random(0)

    def words(most=6):
        return draw.choices(WORDS, k=draw.randint(1, most))

    def turn(role):
        return {"role": role, "content": " ".join(words(3))}

    make = {
        "classify": lambda: {"text": " ".join(words()), "label": draw.choice(["10", "20", "300"])},
        "tag": lambda: {
            "tokens": (tokens := words(4)),
            "tags": [["O", "B-X", "I-X"][len(each) % 3] for each in tokens],
        },
        "text": lambda: {"text": " ".join(words())},
        "chat": lambda: {"messages": [turn(role) for role in ["user", "assistant"] * draw.randint(1, 2)]},
        "seq2seq": lambda: {"source": " ".join(words()), "target": " ".join(words())},
    }[task]
    return [make() for _ in range(count)]


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def samples_of(path):
    with h5py.File(path) as file:
        labels = [each.decode() if isinstance(each, bytes) else each.tolist() for each in file["labels"]]
        return [
            {"input_ids": ids.tolist(), "labels": each} for ids, each in zip(file["input_ids"], labels, strict=True)
        ]


def batch_of(samples, config):
    def padded(name, filler):
        rows = [torch.tensor(each[name]) for each in samples]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)

    ids = padded("input_ids", -1)
    by_name = isinstance(samples[0]["labels"], str)
    labels = torch.tensor([config.label2id[each["labels"]] for each in samples]) if by_name else padded("labels", -100)
    return {
        "input_ids": ids.where(ids >= 0, config.pad_token_id or 0),
        "attention_mask": (ids >= 0).long(),
        "labels": labels,
    }
