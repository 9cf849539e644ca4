"""Fine-tunes DistilBERT to tell spam from other text messages, and hands the result back to Transformers.

    python distilbert_sms.py sms_spam.csv FOLDER mpirun -np 2 train

Data: the SMS Spam Collection v.1 (UCI data set 228), by Tiago A. Almeida and José María Gómez Hidalgo. Save it as CSV
with the columns `text` and `label`.
"""

import csv
import subprocess
import sys
from pathlib import Path

import h5py
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import lockstep

NAME = "distilbert/distilbert-base-uncased"
FLAGS = """--split every-nth --test-fraction 0.2 --max-steps 80 --global-batch 16 --batch-size 4 --lr 5e-5
    --schedule linear --warmup 0.1 --metrics accuracy,f1 --checkpoint-every never"""

source, folder, train = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
folder.mkdir(parents=True, exist_ok=True)
with open(source, encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
texts, labels = [row["text"] for row in rows], [row["label"] for row in rows]

# Lockstep numbers labels in sorted order.
torch.manual_seed(0)
model = AutoModelForSequenceClassification.from_pretrained(NAME, id2label=dict(enumerate(sorted(set(labels)))))
tokenizer = AutoTokenizer.from_pretrained(NAME)
tokens = tokenizer(texts, truncation=True, max_length=64)
lockstep.write_data(folder / "sms.h5", {"input_ids": tokens["input_ids"], "label": labels})
example = tokenizer(texts[:2], padding=True, return_token_type_ids=False, return_tensors="pt")
lockstep.export(model, {**example, "labels": torch.tensor([0, 1])}, folder / "model.pt2")

files = ["--model", f"{folder}/model.pt2", "--train", f"{folder}/sms.h5", "--output", f"{folder}/run"]
subprocess.run([*train, *files, *FLAGS.split()], check=True)

model.load_state_dict(lockstep.load(folder / "run"))
model.save_pretrained(folder / "fine-tuned")
tokenizer.save_pretrained(folder / "fine-tuned")

again, report = AutoModelForSequenceClassification.from_pretrained(folder / "fine-tuned", output_loading_info=True)
first_tests = tokenizer(texts[4::5][:16], truncation=True, max_length=64, padding=True, return_tensors="pt")
with torch.no_grad(), h5py.File(folder / "run" / "predictions-test.h5") as written:
    gap = again(first_tests["input_ids"], first_tests["attention_mask"]).logits - torch.tensor(
        written["predictions"][:16]
    )
print(f"Loaded back with {len(report['missing_keys'])} missing keys; the scores differ by {gap.abs().max():.1e}.")
