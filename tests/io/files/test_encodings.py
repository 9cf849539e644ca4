"""Text is UTF-8, or says what it is, or the user does."""

import unicodedata
from pathlib import Path

import pytest
from launch import assert_close, refused, run, weights
from samples import QUICK, TINY_TRANSFORMER, learnt


def table(names):
    return "a,label\n" + "".join(f"{i / 7},{names[i % 2]}\n" for i in range(20))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("windows-1251", ["да", "нет"]),
        ("shift_jis", ["犬", "猫"]),
        ("gbk", ["狗", "猫"]),
        ("windows-1252", ["café", "thé"]),
    ],
)
def test_another_encoding_is_asked_for_and_then_read(encoding, names):
    Path("a.csv").write_bytes(table(names).encode(encoding))
    refused("--train a.csv", "'a.csv', line 2", "--encoding")
    run(f"--train a.csv --encoding {encoding} {QUICK} --output out")
    assert learnt("out")["class_names"] == names
    run(f"predict out a.csv --encoding {encoding} --output p.csv")
    assert f"p_{names[0]}" in Path("p.csv").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_needs_no_option(encoding):
    Path("a.csv").write_bytes(table(["да", "нет"]).encode(encoding))
    run(f"--train a.csv {QUICK} --output out")
    assert learnt("out")["class_names"] == ["да", "нет"]


def test_one_stray_byte_is_named_by_its_line():
    Path("a.csv").write_bytes(table(["café", "tea"]).encode() + b"1,th\xe9\n")
    refused("--train a.csv", "line 22", "UTF-8")
    refused("--train a.csv --encoding klingon", "'klingon'", "iconv -l")


def test_invisible_characters_are_named_with_their_line():
    Path("a.csv").write_text(table(["cat", "dog"]) + "1,cat\0\n")
    refused("--train a.csv", "line 22", "NUL")
    Path("a.jsonl").write_text('{"x": 0.5, "y": "cat"}\n{"x": 0.1, "y": "cat\\u0000"}\n')
    refused("--train a.jsonl", "line 2", "NUL")
    Path("a.yaml").write_text("epochs: 1\nlr:\N{NO-BREAK SPACE}0.1\n")
    refused("--config a.yaml", "line 2", "no-break space")


@pytest.mark.parametrize("tokens", ["characters", "words"])
def test_text_that_looks_the_same_gives_the_same_tokens(tokens):
    clean = "text,label\n" + "un café noir,thé\nune crème,eau\n" * 5
    odd = unicodedata.normalize("NFD", clean).replace(" ", "\N{NO-BREAK SPACE}")
    for name, text in (("clean", clean), ("odd", odd)):
        Path(f"{name}.csv").write_text(text)
        run(f"--train {name}.csv --tokens {tokens} {TINY_TRANSFORMER} --max-steps 2 --output {name}")
    assert learnt("odd") == learnt("clean")
    assert_close(weights("odd"), weights("clean"), 0)
