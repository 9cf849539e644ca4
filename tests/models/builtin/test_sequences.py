"""Tokens, padding and the transformer, against a twin that sees one unpadded row at a time."""

from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import torch
from launch import assert_close, refused, run, summary, weights
from samples import QUICK, TINY_TRANSFORMER, json_lines, learnt, read_hdf5, write_csv, write_hdf5
from torch.nn.functional import cross_entropy
from twins import Twin

RANDOM = np.random.default_rng(0)
TEXTS = ["".join(RANDOM.choice(list("ACGé"), RANDOM.integers(3, 10))) for _ in range(24)]
IDS = [RANDOM.integers(1, 9, len(text)).tolist() for text in TEXTS]
LABELS = np.arange(24) % 2
RUN = f"{TINY_TRANSFORMER} --max-steps 4 --global-batch 10 --batch-size 4 --lr 0.02 --precision fp64"


def ids_of(tokens, folder="out"):
    vocabulary = learnt(folder)["vocabulary"]
    return [vocabulary.index(token) if token in vocabulary else 1 for token in tokens]


def test_text_is_padded_cut_and_has_a_place_for_unknown_characters():
    write_csv("train.csv", ["text", "label"], zip(TEXTS, LABELS, strict=True))
    tests = ["AC", "GéZA", "ACGACGACGA"]
    write_csv("test.csv", ["label", "text"], zip([0, 1, 0], tests, strict=True))
    output = run(f"{RUN} --train train.csv --test test.csv --max-length 7 --output out", 2)
    assert output.count("cut 3 tokens off 1 of 3 rows") == 1 and output.count("read 1 token") == 1
    assert learnt("out")["vocabulary"] == ["<padding>", "<unknown>", "A", "C", "G", "é"]
    expected = [Twin("out").transformer(ids_of(text[:7]), pooled=True) for text in tests]
    np.testing.assert_allclose(read_hdf5("out/predictions-test.h5")["predictions"], expected, atol=1e-10)

    run("predict out test.csv --output p.h5")
    Path("lines.txt").write_text("\r\n".join(tests))
    run("predict out lines.txt --output q.h5")
    for name in ("p.h5", "q.h5"):
        np.testing.assert_allclose(read_hdf5(name)["predictions"], expected, atol=1e-10)


def test_the_vocabulary_comes_from_the_training_rows_and_an_mlp_gets_one_hot_kmers():
    write_csv("a.csv", ["dna", "label"], [["ACGT", 0], ["CGTA", 1], ["ACG", 0], ["TTTT", 1]])
    run(f"{QUICK} --train a.csv --tokens kmer:3 --test-fraction 0.25 --split tail --output out")
    assert learnt("out")["vocabulary"][2:] == ["ACG", "CGT", "GTA"]
    expected = Twin("out").perceptron("", torch.eye(5)[[1, 1]].flatten())
    np.testing.assert_allclose(read_hdf5("out/predictions-test.h5")["predictions"][0], expected, atol=1e-6)
    refused("--train a.csv --tokens kmer:4", "line 4", "shorter than one k-mer")


def test_rows_of_ids_pass_through_in_every_form():
    Path("a.jsonl").write_text(json_lines({"input_ids": x, "y": int(y)} for x, y in zip(IDS, LABELS, strict=True)))
    write_csv("a.csv", ["ids", "y"], [[" ".join(map(str, x)), y] for x, y in zip(IDS, LABELS, strict=True)])
    with h5py.File("ragged.h5", "w") as file:
        file.create_dataset("x", data=np.array([np.array(x) for x in IDS], object), dtype=h5py.vlen_dtype("u2"))
        file["y"] = LABELS
    padded = np.array([[0] * (9 - len(x)) + x for x in IDS])
    write_hdf5("padded.h5", input_ids=padded, attention_mask=padded > 0, y=LABELS)
    for name in ("a.jsonl", "a.csv", "ragged.h5", "padded.h5"):
        run(f"{RUN} --train {name} --test {name} --in-memory 0 --output out-{name}")
        assert_close(weights(f"out-{name}"), weights("out-a.jsonl"), 0)
    expected = [Twin("out-a.csv").transformer(x, pooled=True) for x in IDS]
    np.testing.assert_allclose(read_hdf5("out-a.csv/predictions-test.h5")["predictions"], expected, atol=1e-10)
    Path("b.jsonl").write_text(json_lines([{"input_ids": [1], "y": 0}, {"input_ids": [2, 9], "y": 0}]))
    refused(f"{RUN} --train a.jsonl --test b.jsonl", "line 2", "id 9", "vocabulary=N")


def test_sequences_of_vectors_are_scaled_by_feature():
    rows = [RANDOM.normal([0, 50], [1, 9], (len(text), 2)) for text in TEXTS]
    Path("a.jsonl").write_text(json_lines({"x": x.tolist(), "y": x[0, 0]} for x in rows))
    run(f"{RUN} --task regress --train a.jsonl --test a.jsonl --output out")
    every = np.concatenate(rows)
    scaled = [Twin("out").transformer((x - every.mean(0)) / every.std(0), pooled=True) for x in rows]
    targets = np.array([x[0, 0] for x in rows])
    expected = np.array(scaled) * targets.std() + targets.mean()
    np.testing.assert_allclose(read_hdf5("out/predictions-test.h5")["predictions"], expected, atol=1e-9)


def test_tags_come_as_strings_or_lists_and_count_by_token():
    tags = ["".join("01"[letter in "AC"] for letter in text) for text in TEXTS]
    write_csv("a.csv", ["sequence", "label"], zip(TEXTS, tags, strict=True))
    rows = [{"tokens": list(text), "tags": [*map(int, tag)]} for text, tag in zip(TEXTS, tags, strict=True)]
    Path("a.jsonl").write_text(json_lines(rows))
    run(f"{RUN} --task tag --train a.csv --test a.csv --output out", 3)
    run(f"{RUN} --task tag --train a.jsonl --output lists")
    assert_close(weights("out"), weights("lists"))

    scores = torch.cat([Twin("out").transformer(ids_of(text)) for text in TEXTS])
    labels = torch.tensor([*map(int, "".join(tags))])
    assert summary("out")["test"]["loss"] == pytest.approx(cross_entropy(scores, labels).item(), abs=1e-10)
    assert list(read_hdf5("out/predictions-test.h5")["labels"][0]) == [*map(int, tags[0])] + [-100] * (9 - len(tags[0]))
    run("predict out a.csv --output p.csv", 2)
    table = pandas.read_csv("p.csv")
    assert list(table.position) == [place for text in TEXTS for place in range(len(text))]
    np.testing.assert_allclose(table.p_1, scores.softmax(1)[:, 1], atol=1e-10)


def test_a_kmer_takes_the_tag_of_its_middle_and_bad_tags_are_refused():
    write_csv("a.csv", ["sequence", "label"], [["ACGTA", "xyxzx"], ["ACG", "zyz"]])
    run(f"{RUN} --task tag --tokens kmer:3 --train a.csv --test a.csv --output out")
    assert read_hdf5("out/predictions-test.h5")["labels"].tolist() == [[1, 0, 2], [1, -100, -100]]
    write_csv("b.csv", ["sequence", "label"], [["ACG", "xyx"], ["ACG", "xy"]])
    refused("--task tag --train b.csv", "line 3", "2 labels for 3 tokens")
    write_csv("c.csv", ["sequence", "label"], [["ACG", "xqx"]])
    refused("--task tag --train a.csv --test c.csv", "c.csv", "line 2", "unknown label 'q'")
    refused("--task tag --model mlp --train a.csv", "--model transformer")


def test_a_language_model_predicts_each_token_of_a_text_once():
    text = "\n".join(TEXTS)
    Path("a.txt").write_text(text)
    Path("crlf.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    flags = f"{RUN} --task language-model --max-length 8"
    run(f"{flags} --train a.txt --test a.txt --output out", 2)
    run(f"{flags} --train crlf.txt --output crlf")
    assert_close(weights("crlf"), weights("out"))

    ids = torch.tensor(ids_of(text))
    scores = torch.cat([Twin("out").transformer(window, causal=True) for window in ids[:-1].split(8)])
    loss = cross_entropy(scores, ids[1:]).item()
    assert [summary("out")["test"][name] for name in ("loss", "perplexity")] == pytest.approx([loss, np.exp(loss)])

    np.save("ids.npy", ids.numpy().astype("u2"))
    run(f"{flags} --train ids.npy --in-memory 0 --output ids")
    assert_close(weights("ids"), weights("out"))
    Path("prompts.txt").write_text("ACGACGACGé\nC\n")
    run("predict out prompts.txt --top 2 --output p.csv")
    best = [Twin("out").transformer(ids_of(each), causal=True)[-1].softmax(0).topk(2) for each in ("GACGACGé", "C")]
    table = pandas.read_csv("p.csv")
    assert ids_of(table.token) == torch.cat([each.indices for each in best]).tolist()
    np.testing.assert_allclose(table.probability, torch.cat([each.values for each in best]), atol=1e-6)
    refused(f"{flags} --train a.txt --model-option causal=false", "causal")


def test_a_language_model_on_rows_heeds_their_own_labels():
    rows = [{"input_ids": x, "labels": [-100, -100, *x[2:]]} for x in IDS]
    Path("a.jsonl").write_text(json_lines(rows))
    run(f"{RUN} --task language-model --train a.jsonl --test a.jsonl --output out")
    scores = torch.cat([Twin("out").transformer(x[:-1], causal=True)[1:] for x in IDS])
    expected = cross_entropy(scores, torch.tensor([each for x in IDS for each in x[2:]]))
    assert summary("out")["test"]["loss"] == pytest.approx(expected.item())


def test_next_item_holds_out_the_last_two_and_ranks_the_unseen():
    histories = {f"u{user}": [f"film {item}" for item in RANDOM.permutation(12)[: 2 + user % 8]] for user in range(20)}
    events = [
        [f"2024-03-{10 + day} 08:00:00", user, item] for user in histories for day, item in enumerate(histories[user])
    ]
    write_csv("a.csv", ["when", "who", "what"], RANDOM.permutation(events))
    flags = f"{RUN} --task next-item --train a.csv --input who,what,when --max-length 4 --metrics hit@3,ndcg@3"
    output = run(f"{flags} --output out", 2)
    assert "3 users with under three events" in output
    # Windows of up to four targets, of what is left when two are held out.
    windows = sum(-(-(len(items) - (3 if len(items) > 2 else 1)) // 4) for items in histories.values())
    assert f"{windows} training, 17 validation and 17 test" in output

    def ranking(seen):
        scores = Twin("out", "best").transformer(ids_of(seen[-4:]), causal=True)[-1]
        return [item for item in scores.argsort(descending=True).tolist() if item > 1 and item not in ids_of(seen)]

    for split, back in (("best", 2), ("test", 1)):
        long_enough = [items for items in histories.values() if len(items) > 2]
        places = np.array([ranking(items[:-back]).index(*ids_of([items[-back]])) for items in long_enough])
        assert summary("out")[split]["hit@3"] == pytest.approx((places < 3).mean())
        assert summary("out")[split]["ndcg@3"] == pytest.approx(((places < 3) / np.log2(places + 2)).mean())

    run("predict out a.csv --top 4 --output p.csv", 3)
    table = pandas.read_csv("p.csv")
    assert all(ids_of(table[table.user == user].item) == ranking(items)[:4] for user, items in histories.items())
    refused(f"{flags} --test-fraction 0.1", "last two items")
    write_csv("b.csv", ["user", "item", "time"], [["u", "a", "01/02/2024"], ["u", "b", "02/01/2024"]])
    refused("--task next-item --train b.csv", "line 2", "'01/02/2024'")


def test_ids_keep_their_digits_and_a_seen_item_is_a_miss():
    users = [str(10**19 + user) for user in range(3)]
    events = [[user, f"00{item}", time] for user in users for time, item in enumerate([1, 2, 3, 1])]
    write_csv("a.csv", ["user", "item", "time"], [*events, ["other", "004", 0]])
    assert "count as misses" in run(f"{RUN} --task next-item --train a.csv --output out")
    assert (summary("out")["test"]["hit@10"], summary("out")["test"]["samples"]) == (0, 3)
    write_csv("b.csv", ["user", "item", "time"], events)
    run("predict out b.csv --output p.csv")
    assert pandas.read_csv("p.csv", dtype=str)[["user", "item"]].values.tolist() == [[user, "004"] for user in users]
