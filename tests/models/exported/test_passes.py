"""The passes leave the loss and every gradient as eager PyTorch has them."""

import pytest
import torch
import transformers
from graphs import assert_as_eager, assert_same, export, run_graph
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
WORDS, LENGTH = 40, 9
SIZES = {"vocab_size": WORDS, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "use_cache": False}
SIZES |= {"pad_token_id": 0, "initializer_range": 0.3}
WIDE = {"intermediate_size": 24}
# Each one's head, its settings, and the passes that must apply besides those that all have.
FAMILIES = {
    "bert": ("MaskedLM", WIDE, set()),
    "distilbert": ("SequenceClassification", {"hidden_dim": 24}, set()),
    "esm": ("MaskedLM", WIDE | {"position_embedding_type": "rotary", "mask_token_id": 3}, {"gelu", "rotary"}),
    "gpt2": ("CausalLM", {}, {"gelu"}),
    "llama": ("CausalLM", WIDE | {"num_key_value_heads": 2}, {"rms-norm", "swiglu", "rotary"}),
    "t5": ("Seq2SeqLM", {"d_kv": 4, "d_ff": 24, "num_decoder_layers": 2, "decoder_start_token_id": 0}, {"rms-norm"}),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def of_family(family, dropout):
    head, settings, _ = FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, **SIZES, **settings)
    config.update(
        {name: dropout for name, value in vars(config).items() if isinstance(value, float) and "drop" in name}
    )
    return getattr(transformers, f"AutoModelFor{head}").from_config(config)


def batch(lengths, left=False, labelled=0.6, by_row=False):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask.flip(1) if left else mask
    ids = torch.randint(4, WORDS, mask.shape) * mask
    labels = ids.masked_fill((mask == 0) | (torch.rand(mask.shape) > labelled), -100)
    if by_row:
        labels = torch.where(torch.rand(len(ids)) < 1.5 * labelled, ids.sum(1) % 2, -100)
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def batches(by_row=False):
    """Right, left and no padding; a sample of one token; one sample; no label."""
    return [
        batch([LENGTH, 4, 6, 6], by_row=by_row),
        batch([5, LENGTH, 2], left=True, labelled=1, by_row=by_row),
        batch([6, 6, 6], labelled=1, by_row=by_row),
        batch([1, 7, 3], labelled=1, by_row=by_row),
        batch([5], labelled=1, by_row=by_row),
        batch([4, 3], labelled=0, by_row=by_row),
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_eager_on_every_kind_of_batch(family):
    model, cases = of_family(family, 0.0), batches(by_row=family == "distilbert")
    export(model, cases[0])
    said = assert_as_eager(model, cases)
    applied = {name for name, line in said.items() if line.startswith("applies")}
    expected = FAMILIES[family][2] | {"embedding-rows", "chunked-loss", "causal-mask", "rows"}
    if family == "t5" and model.config._attn_implementation == "eager":  # In older versions of Transformers.
        assert applied == expected - {"causal-mask"}
        assert said["rows"].startswith("applies only after aten.matmul")
    else:
        assert applied == expected
        assert said["rows"] == "applies throughout"
    for setting in ("all+outputs", "all+checkpoints", "none+checkpoints"):
        assert_as_eager(model, cases, setting)
    assert_as_eager(model, cases[:1], "all+bf16", tolerance=0.5)


@pytest.mark.parametrize("family", ["distilbert", "gpt2", "t5"])
def test_dropout_drops_the_same_whatever_the_passes_and_the_padding(family):
    model, cases = of_family(family, 0.3), batches(by_row=family == "distilbert")[:5]
    export(model, cases[0])
    fill = {"input_ids": 0, "attention_mask": 0, "labels": -100}
    cases.append(
        {name: functional.pad(each, (0, 3 * (each.dim() - 1)), value=fill[name]) for name, each in cases[0].items()}
    )
    names = ["loss", *dict(model.named_parameters())]
    plain = [{name: found[name] for name in names} for found in run_graph("none", cases)[1]]
    assert_same(plain[-1], plain[0])
    assert plain[0]["loss"] != pytest.approx(model.eval()(**cases[0]).loss.item(), rel=1e-3)
    for setting in ("all", "all+checkpoints", "none+checkpoints"):
        for actual, expected in zip(run_graph(setting, cases)[1], plain, strict=True):
            assert_same(actual, expected)


class Dropped(nn.Module):
    def __init__(self):
        super().__init__()
        self.values = nn.Parameter(torch.ones(8, 64, 256))

    def forward(self, x):
        first, second = (functional.dropout(self.values * x, 0.25) for _ in range(2))
        return {"loss": first.sum(), "first": first, "second": second}


def test_dropout_draws_independently_and_its_gradient_has_the_same_mask():
    case = {"x": torch.ones(8, 1, 1)}
    export(Dropped(), case)
    (found,) = run_graph("all+outputs", [case])[1]
    assert found["first"].unique().tolist() == pytest.approx([0, 4 / 3]) and found["values"].equal(found["first"])
    dropped = found["first"] == 0
    assert dropped.float().mean().item() == pytest.approx(0.25, abs=0.005)
    for other in (found["second"] == 0, *(dropped.roll(1, axis) for axis in range(3))):
        assert (dropped & other).float().mean().item() == pytest.approx(0.25**2, abs=0.003)


class Tagger(nn.Module):
    """Puts `middle` between two linear layers."""

    def __init__(self, middle, classes=5, shift=False, **loss):
        super().__init__()
        self.middle, self.shift, self.loss = middle, shift, loss
        self.tokens, self.first, self.head = (
            nn.Embedding(WORDS, 8, padding_idx=0),
            nn.Linear(8, 8),
            nn.Linear(8, classes),
        )
        self.convolution, self.norm, self.gain = (
            nn.Conv1d(8, 8, 3, padding=1),
            nn.BatchNorm1d(8),
            nn.Parameter(torch.rand(8)),
        )

    def forward(self, input_ids, attention_mask, labels):
        scores = self.head(self.middle(self, self.first(self.tokens(input_ids)), attention_mask))
        if self.shift:
            scores, labels = scores[:, :-1], labels[:, 1:]
        labels = torch.where(labels < 0, labels, (labels + attention_mask.sum()) % 5)
        return {"loss": functional.cross_entropy(scores.flatten(0, 1), labels.flatten(), **self.loss)}


def attend(x, mask=None, **how):
    heads = x.unflatten(2, (2, 4)).transpose(1, 2)
    return functional.scaled_dot_product_attention(heads, heads * 2, heads, mask, **how).transpose(1, 2).flatten(2)


def sees(mask):
    return mask[:, None, None, :].bool() & torch.ones(mask.shape[1], mask.shape[1], dtype=torch.bool).tril(-1)


def write_through_a_view(model, x, mask):
    before = x * 2
    x[:, 0].add_(1)
    return x + before


REACHED_BY_PADDING = {
    "mean": lambda model, x, mask: x + x.mean(1, keepdim=True),
    "convolution": lambda model, x, mask: model.convolution(x.transpose(1, 2)).transpose(1, 2),
    "batch norm": lambda model, x, mask: model.norm(x.flatten(0, 1)).view_as(x),
    "softmax along the length": lambda model, x, mask: x.softmax(1),
    "attention with no mask": lambda model, x, mask: attend(x),
    "a mask that only discourages": lambda model, x, mask: attend(x, (mask[:, None, None, :] - 1) * 2.0),
    "no key, by a boolean mask": lambda model, x, mask: attend(x, sees(mask)),
    "no key, by the lowest number": lambda model, x, mask: attend(x, ~sees(mask) * torch.finfo(torch.float32).min),
    "a write through a view": write_through_a_view,
}


@pytest.mark.parametrize("name", REACHED_BY_PADDING)
def test_a_model_that_padding_reaches_still_matches(name):
    model, cases = Tagger(REACHED_BY_PADDING[name]), batches()
    export(model, cases[0])
    said = assert_as_eager(model, cases)
    assert ("needs all rows" in said["rows"]) == (
        name in ("mean", "convolution", "batch norm", "softmax along the length")
    )


def spelt_out_gelu(x, scale=0.7978845608028654):
    return 0.5 * x * (1 + torch.tanh(scale * (x + 0.044715 * x.pow(3.0))))


def spelt_out_rotary(x, half=4):
    angles = torch.arange(x.shape[1])[:, None] * torch.linspace(0.1, 1, 8)
    return x * angles.cos() + torch.cat((-x[..., half:], x[..., :half]), -1) * angles.sin()


def spelt_out_norm(model, x, axis):
    return model.gain * (x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + 1e-3))


@pytest.mark.parametrize(
    ("name", "applies", "middle", "more"),
    [
        ("gelu", True, lambda model, x, mask: spelt_out_gelu(9 * x), {}),
        ("gelu", False, lambda model, x, mask: spelt_out_gelu(x, 0.8), {}),
        ("rms-norm", True, lambda model, x, mask: spelt_out_norm(model, x, -1), {}),
        ("rms-norm", False, lambda model, x, mask: spelt_out_norm(model, x, 1), {}),
        ("swiglu", True, lambda model, x, mask: functional.silu(30 * x) * x, {}),
        ("rotary", True, lambda model, x, mask: spelt_out_rotary(x), {}),
        ("rotary", False, lambda model, x, mask: spelt_out_rotary(x, 3), {}),
        ("embedding-rows", True, lambda model, x, mask: x, {}),
        ("chunked-loss", True, lambda model, x, mask: x, {"shift": True, "reduction": "sum"}),
        ("chunked-loss", False, lambda model, x, mask: x, {"label_smoothing": 0.1}),
        ("rows", True, lambda model, x, mask: x.tanh(), {"shift": True, "weight": torch.arange(1.0, 6)}),
    ],
)
def test_one_pass_alone_to_the_second_derivative(name, applies, middle, more):
    model, cases = Tagger(middle, **more), batches()[:3]
    export(model, cases[0])
    assert assert_as_eager(model, cases, name)[name].startswith("applies") == applies
    assert_as_eager(model, cases[:1], f"{name}+second", tolerance=2e-4)


def test_a_loss_in_several_chunks():
    model = Tagger(lambda model, x, mask: x, classes=270_000)
    cases = [batch([50, 45, 50], labelled=1)]
    export(model, cases[0])
    assert_as_eager(model, cases, "chunked-loss", tolerance=2e-4)
