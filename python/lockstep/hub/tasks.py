"""For each task, how a row becomes token ids and labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

from lockstep.hub.chat import PLAIN_TEMPLATE, ChatTemplate
from lockstep.hub.classes import IGNORED, name_of, number_of
from lockstep.hub.errors import InputError
from lockstep.hub.rows import Row


@dataclass
class Sample:
    input_ids: list[int]
    #: One for each token, the target's ids, or the name of a class.
    labels: list[int] | str
    #: Whether its row was longer than the limit.
    was_cut: bool = False


class Task(ABC):
    #: Its names in `train`, in Transformers' AutoModelFor classes, and in PEFT.
    train_task: ClassVar[str]
    head: ClassVar[str]
    peft_task: ClassVar[str | None]
    keys: ClassVar[tuple[str, ...]]
    has_classes: ClassVar[bool] = False
    cut_means: ClassVar[str] = "cut"

    def __init__(self, tokenizer: Any, max_length: int) -> None:  # noqa: ANN401
        self.tokenizer, self.max_length = tokenizer, max_length
        self.classes: dict[str, int] = {}

    @abstractmethod
    def samples(self, row: Row) -> Iterator[Sample]: ...

    def labels(self, row: Row) -> tuple[str, list[Any]]:
        """For a task with classes: their column, and the row's values."""
        raise NotImplementedError

    def counted(self, sample: Sample) -> int:
        return sum(label != IGNORED for label in sample.labels)

    def show(self, sample: Sample) -> str:
        pairs = groupby(zip(sample.input_ids, sample.labels, strict=True), lambda pair: pair[1] != IGNORED)
        runs = [(counts, self.tokenizer.decode([token for token, _ in run])) for counts, run in pairs]
        return "".join(f"[[{text}]]" if counts else text for counts, text in runs)

    def encode(self, *text: Any, **how: Any) -> tuple[Any, bool]:  # noqa: ANN401
        """The tokenizer does the cutting, so that its closing tokens stay."""
        whole = self.tokenizer(*text, **how, verbose=False)
        if len(whole["input_ids"]) <= self.max_length:
            return whole, False
        return self.tokenizer(*text, **how, truncation=True, max_length=self.max_length), True


class Classify(Task):
    train_task, head, peft_task, keys, has_classes = (
        "classify",
        "SequenceClassification",
        "SEQ_CLS",
        ("text", "label"),
        True,
    )

    def labels(self, row: Row) -> tuple[str, list[Any]]:
        column = row.column("label", "labels")
        return column, [row.values[column]]

    def samples(self, row: Row) -> Iterator[Sample]:
        column, (value,) = self.labels(row)
        number_of(row, column, value, self.classes)
        encoded, was_cut = self.encode(row.text("text"))
        yield Sample(encoded["input_ids"], name_of(row, column, value), was_cut)

    def counted(self, sample: Sample) -> int:
        return int(sample.labels != str(IGNORED))

    def show(self, sample: Sample) -> str:
        return f"{self.tokenizer.decode(sample.input_ids)} [[{sample.labels}]]"


class Tag(Task):
    train_task, head, peft_task, keys, has_classes = "tag", "TokenClassification", "TOKEN_CLS", ("tokens", "tags"), True

    def labels(self, row: Row) -> tuple[str, list[Any]]:
        names = ("tags", "ner_tags", "labels")
        return row.column(*names), row.items(*names)

    def samples(self, row: Row) -> Iterator[Sample]:
        words = [row.as_text(word, "a token", may_be_empty=True) for word in row.items("tokens")]
        column, tags = self.labels(row)
        if len(words) != len(tags):
            raise row.refuse(f"there are {len(words)} tokens and {len(tags)} tags. Give each token one tag.")
        unused = {word: number_of(row, column, tag, self.classes) for word, tag in enumerate(tags)}
        encoded, was_cut = self.encode(words, is_split_into_words=True)
        yield Sample(encoded["input_ids"], [unused.pop(word, IGNORED) for word in encoded.word_ids()], was_cut)

    def show(self, sample: Sample) -> str:
        names: dict[object, str] = dict(enumerate(self.classes))
        pieces = zip(self.tokenizer.convert_ids_to_tokens(sample.input_ids), sample.labels, strict=True)
        return " ".join(piece if tag == IGNORED else f"[[{piece} {names[tag]}]]" for piece, tag in pieces)


class CausalTask(Task):
    train_task, head, peft_task = "language-model", "CausalLM", "CAUSAL_LM"

    def sample(self, ids: list[int], counts: list[bool], was_cut: bool) -> Sample:
        """Nothing comes before the first token, so it is never predicted."""
        labels = [token if counted else IGNORED for token, counted in zip(ids, [False, *counts[1:]], strict=False)]
        return Sample(ids, labels, was_cut)


class Text(CausalTask):
    keys, cut_means = ("text",), "split"

    def samples(self, row: Row) -> Iterator[Sample]:
        text, end = row.text("text", may_be_empty=True), self.tokenizer.eos_token_id
        ids = self.tokenizer(text, verbose=False)["input_ids"] if text.strip() else []
        if ids and end is not None and ids[-1] != end and not row.continues:
            ids.append(end)
        # Pieces overlap by a token, so that each is predicted once.
        for start in range(0, max(len(ids) - 1, 1), self.max_length - 1):
            piece = ids[start : start + self.max_length]
            yield self.sample(piece, [True] * len(piece), start == 0 and len(ids) > self.max_length)


class Chat(CausalTask):
    keys = ("messages", "prompt", "completion")

    def __init__(self, tokenizer: Any, max_length: int) -> None:  # noqa: ANN401
        super().__init__(tokenizer, max_length)
        if not tokenizer.chat_template:
            if tokenizer.eos_token is None:
                raise InputError("the model has neither a chat template nor an end token. Use a language model.")
            tokenizer.chat_template = PLAIN_TEMPLATE
            print("The model has no chat template, so it gets a plain one, which is saved with it.")
        self.template = ChatTemplate(tokenizer)

    def samples(self, row: Row) -> Iterator[Sample]:
        ids, counts = self.template.tokens(row)
        yield self.sample(ids[: self.max_length], counts, len(ids) > self.max_length)


class SequenceToSequence(Task):
    train_task, head, peft_task, keys = "seq2seq", "Seq2SeqLM", "SEQ_2_SEQ_LM", ("source", "target")

    def samples(self, row: Row) -> Iterator[Sample]:
        source, source_was_cut = self.encode(row.text("source"))
        target, target_was_cut = self.encode(text_target=row.text("target", may_be_empty=True))
        yield Sample(source["input_ids"], target["input_ids"], source_was_cut or target_was_cut)

    def show(self, sample: Sample) -> str:
        return f"{self.tokenizer.decode(sample.input_ids)} [[{self.tokenizer.decode(sample.labels)}]]"


class Images(Task):
    """It has no tokenizer, and `train` reads its files as they are."""

    train_task, head, peft_task, keys, has_classes = "classify", "ImageClassification", None, ("image", "label"), True

    def samples(self, row: Row) -> Iterator[Sample]:
        raise row.refuse("an image has no tokens")


TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "tag": Tag,
    "text": Text,
    "chat": Chat,
    "seq2seq": SequenceToSequence,
    "image": Images,
}
