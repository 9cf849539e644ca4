"""Real models from the hub, in three commands each. LOCKSTEP_DATA names the folder that has their data."""

import csv
import json
import os
import re
import sys
from itertools import pairwise
from pathlib import Path

import huggingface_hub
import peft
import pytest
import torch
import transformers
from launch import ROOT, records, run, summary
from tiny_hub import batch_of, samples_of, write_rows

DATA = os.environ.get("LOCKSTEP_DATA")
pytestmark = [pytest.mark.skipif(not DATA, reason="LOCKSTEP_DATA is not set"), pytest.mark.timeout(900)]


def three_commands(model, preparing, training):
    try:
        huggingface_hub.hf_hub_download(model, "config.json")
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    companion = {"program": sys.executable, "env": {"PYTHONPATH": str(ROOT / "python")}, "timeout": None}
    print(run(f"-m lockstep prepare {model} {preparing} --output job", **companion))
    run(f"--config job/config.yaml {training} --output run", 2, timeout=None)
    run("-m lockstep save run --output saved", **companion)
    print(records("run", "valid"), summary("run")["timing"])
    return records("run", "valid")


def speeches():
    return Path(DATA, "shakespeare.txt").read_text().split("\n\n")


def test_lora_on_a_chat_model():
    rows = [{"prompt": one, "completion": other} for one, other in pairwise(speeches()[:145])]
    write_rows("train.jsonl", rows[:128])
    write_rows("valid.jsonl", rows[129:])
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    preparing = "--task chat --train train.jsonl --valid valid.jsonl --lora 8 --max-length 192"
    before, *_, after = three_commands(name, preparing, "--epochs 1 --eval-first --checkpoint-every 4")
    model = peft.AutoPeftModelForCausalLM.from_pretrained("saved", dtype=torch.float32)
    with torch.no_grad():
        loss = model(**batch_of(samples_of("job/valid.h5"), model.config)).loss.item()
    assert after["loss"] < before["loss"] - 0.03 and loss == pytest.approx(after["loss"], abs=1e-4)

    tokenizer = transformers.AutoTokenizer.from_pretrained("saved")
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": rows[-1]["prompt"]}], add_generation_prompt=True, return_tensors="pt"
    )
    answer = tokenizer.decode(model.generate(**prompt, max_new_tokens=16)[0, prompt["input_ids"].shape[1] :])
    first, second = sorted(Path("run/checkpoints").glob("step-*"))
    written = sum(file.stat().st_size for file in second.iterdir() if file.stat().st_nlink == 1)
    print(f"PEFT's loss differs by {loss - after['loss']:.1e}; the second checkpoint wrote {written} bytes; {answer!r}")
    assert re.search(r"\w+", answer) and written < 0.05 * (first / "shard-00000.h5").stat().st_size


def test_distilbert_finds_spam():
    preparing = f"--task classify --train {DATA}/sms_spam.csv"
    scores = three_commands("distilbert/distilbert-base-uncased", preparing, "--max-steps 40")
    classify = transformers.pipeline("text-classification", "saved")
    assert (
        scores[-1]["accuracy"] > 0.97 and classify("WINNER! Txt CLAIM to 81010 for ur £900 prize")[0]["label"] == "spam"
    )


def test_t5_restores_capitals_and_punctuation():
    lines = [line for speech in speeches() for line in speech.split("\n")[1:] if len(line) > 20][:1100]
    write_rows("a.jsonl", [{"source": re.sub(r"[^\w ]", "", line).lower(), "target": line} for line in lines])
    before, after = three_commands("google-t5/t5-small", "--task seq2seq --train a.jsonl", "--epochs 1 --eval-first")
    model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained("saved", output_loading_info=True)
    assert after["loss"] < before["loss"] / 2 and not any(report.values())


def test_a_tagger_finds_the_marks_after_words():
    with open("a.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["tokens", "tags"])
        for speech in speeches()[:1100]:
            if words := re.findall(r"([\w']+)([,.?]?)", speech.partition("\n")[2].lower())[:24]:
                table.writerow([json.dumps([word for word, _ in words]), " ".join(mark or "O" for _, mark in words)])
    scores = three_commands("distilbert/distilbert-base-uncased", "--task tag --train a.csv", "--epochs 1 --lr 2e-4")
    assert scores[-1]["f1_macro"] > 0.4
