"""Files as people save them give the same samples, or a message with the place."""

import gzip
import json
from pathlib import Path

import datasets
import pandas as pd
import pytest
from tiny_hub import rows_for, samples_of, save_model, tokenizer, write_rows

import lockstep
from lockstep.hub import tokenizing
from lockstep.hub.classes import find_classes
from lockstep.hub.models import Source
from lockstep.hub.rows import Reader, Row
from lockstep.hub.tasks import Tag, Text

ROWS = [{"text": text, "label": "NA"} for text in ['say "a, b"', "two\nlines", "null", "007", "2020-01-01", "Zürich"]]


def read(path, **how):
    return [{key: row.text(key) for key in ("text", "label")} for row in Reader(**how).rows([Path(path)], "train")]


def test_every_format_gives_the_same_rows():
    frame = pd.DataFrame(ROWS)
    frame.to_csv("plain.csv", index=False)
    frame.rename(columns=str.title).to_csv("excel.CSV", sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_csv("tabs.tsv.gz", sep="\t")
    frame.to_json("list.json", orient="records", indent=1)
    frame.to_json("lines.json", orient="records", lines=True)
    frame.to_parquet("a.parquet")
    data = datasets.Dataset.from_list(ROWS)
    data.save_to_disk("one")
    datasets.DatasetDict(validation=data.select([0]), train=data).save_to_disk("several")
    for name in ("plain.csv", "excel.CSV", "tabs.tsv.gz", "list.json", "lines.json", "a.parquet", "one", "several"):
        assert read(name) == ROWS, name
    frame.rename(columns={"text": "review"}).to_csv("other.csv", sep=":", encoding="utf-16")
    assert read("other.csv", encoding="utf-16", delimiter=":", keys={"text": "review"}) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", b"text,label\na,b\nZ\xfcrich,b\n", "line 3 is not UTF-8 text.*--encoding"),
        ("a.csv", "text,label\n".encode("utf-16-le"), "line 1 has a NUL.*--encoding"),
        ("a.csv", b"text:label\na:b\n", "line 2: there is no 'text', only 'text:label'.*--delimiter"),
        ("a.csv", b"text,label\na,b\nc, d,e\n", "line 3 has 3 cells"),
        ("a.csv", b'text,label\n"a,b\nc,d\n', "line 2 has a quotation mark"),
        ("a.csv", b"text,label\n ,b\n", "line 2: 'text' is empty"),
        ("a.csv", b"text,text\na,b\n", "two columns 'text'"),
        ("a.csv", b"text,label\n", "has no rows"),
        ("a.jsonl", b'\n{"texts": "a", "label": "b"}', "line 2: .*Did you mean 'texts'.*--key text=NAME"),
        ("a.jsonl", b'{"text": "a", "label": "b"}\n{"text": \n', "line 2 is not JSON"),
        ("a.jsonl", b'{"text": "\\ud83d", "label": "b"}', "half of a character"),
        ("a.jsonl", b"[" * 100_000, "nested too deeply"),
        ("a.jsonl.gz", gzip.compress(b"{}" * 99)[:-9], "cannot be read"),
        ("a.parquet", b"PAR1", "neither a whole Parquet file"),
        ("a.xlsx", b"PK", "must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_place(name, content, problem):
    Path(name).write_bytes(content)
    with pytest.raises(lockstep.InputError, match=f"'{name}'.*{problem}"):
        read(name)


def classes(values, of_model=(), **row):
    return find_classes(((Row("here", {}, **row), "label", each) for each in values), dict(enumerate(of_model)))


def test_classes_take_the_order_of_the_model_or_the_file_or_else_are_sorted():
    assert classes(["b", " a", "b"]) == ["a", "b"] and classes([10, 2.0, "-1", -100]) == ["-1", "2", "10"]
    assert classes(["a", "b"], ["b", "c", "a"]) == ["b", "c", "a"] and classes(["a", "b"], ["b", "c"]) == ["a", "b"]
    assert classes(["a", "b"], ["B", "A"]) == ["b", "a"]
    assert classes([1], class_names={"label": ["z", "y", "x"]}) == ["z", "y", "x"]
    for values, problem in [
        (["Spam", "spam"], "letter case"),
        (["spam.", "spam"], "a full stop"),
        ([0.5], "no class"),
        ([["a"]], "no class"),
        ([None], "empty"),
    ]:
        with pytest.raises(lockstep.InputError, match=problem):
            classes(values)


def test_a_tag_goes_to_the_first_piece_of_its_word():
    task = Tag(tokenizer(wraps="<s> $A </s>"), 100)
    task.classes = {"O": 0, "B": 1}
    cells = {"tokens": json.dumps(["the", "xyz", "a"]), "ner_tags": "O B O"}
    for values in (cells, {"tokens": "the xyz a", "tags": ["O", "B", "O"]}):
        (sample,) = task.samples(Row("here", values))
        assert task.show(sample) == "<s> [[the O]] [[x B]] y z [[a O]] </s>"
    with pytest.raises(lockstep.InputError, match="3 tokens and 2 tags"):
        list(task.samples(Row("here", cells | {"ner_tags": "O B"})))


def test_words_to_tag_start_with_a_space_in_a_byte_level_tokenizer_of_ones_own():
    words = Source("unused", False).tokenizer(Tag, tokenizer())
    assert words(["the", "cat"], is_split_into_words=True).tokens() == ["Ġthe", "Ġcat"]


def test_a_long_text_is_split_so_that_each_token_is_predicted_once(monkeypatch):
    monkeypatch.setattr(tokenizing, "TOKENS_AT_A_TIME", 16)
    text, task = "the cat sat on the mat\n" * 20, Text(tokenizer(), 8)
    Path("a.txt").write_text(text)
    tally = tokenizing.write_split(Path("a.h5"), Reader().rows([Path("a.txt")], "train"), task, "train")
    predicted = [label for sample in samples_of("a.h5") for label in sample["labels"] if label != -100]
    assert predicted == task.tokenizer(text + "</s>")["input_ids"][1:] and (tally.longest, tally.cut) == (8, 1)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"model": "./no/such/folder"}, "cannot be loaded.*Check the name"),
        ({"model": "remote"}, "--trust-remote-code"),
        ({"task": "seq2seq"}, "'a.jsonl', line 1: there is no 'source'"),
        ({"task": "text"}, "sees the tokens that it is to predict"),
        ({"valid": "b.jsonl"}, "'b.jsonl', line 1: the label '21' is none of"),
        ({"max_length": 65}, "from 4 to 64"),
        ({"lora_alpha": 4}, "no effect without --lora"),
        ({"lora": 2, "lora_targets": ["query", "q_proj"]}, "no module 'q_proj'.*'query'"),
        ({"output": "bert"}, "exists already"),
    ],
)
def test_a_refused_job_leaves_nothing_behind(change, problem):
    save_model("bert", "bert")
    write_rows("a.jsonl", rows_for("classify"))
    write_rows("b.jsonl", [{"text": "a", "label": 21}])
    Path("remote").mkdir()
    Path("remote/own.py").write_text("open('it-ran', 'w')")
    Path("remote/config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    before = set(Path().rglob("*"))
    with pytest.raises(lockstep.InputError, match=problem):
        lockstep.prepare(**{"model": "bert", "task": "classify", "train": "a.jsonl", "output": "job"} | change)
    assert set(Path().rglob("*")) == before
