"""Fine-tunes DistilGPT-2 on a text, and hands the result back to Transformers.

    python distilgpt2_shakespeare.py shakespeare.txt FOLDER mpirun -np 2 train

Data: "Tiny Shakespeare", compiled by Andrej Karpathy for char-rnn; the text is in the public domain.
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lockstep

NAME = "distilbert/distilgpt2"
WINDOW = 64
FLAGS = """--task language-model --max-steps 16 --global-batch 4 --lr 1e-4 --schedule linear --eval-first --eval-every 8
    --metrics none --predictions never --checkpoint-every never"""

source, folder, train = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
folder.mkdir(parents=True, exist_ok=True)
model, tokenizer = AutoModelForCausalLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
ids = torch.tensor(tokenizer(Path(source).read_text(encoding="utf-8"), verbose=False)["input_ids"])
held_out = ids[-16 * WINDOW :].view(-1, WINDOW)
lockstep.write_data(folder / "train.h5", {"input_ids": ids[: -held_out.numel()]})
lockstep.write_data(folder / "valid.h5", {"input_ids": held_out})
lockstep.export(model, {"input_ids": held_out[:2, :8], "labels": held_out[:2, :8]}, folder / "model.pt2")

files = ["--model", f"{folder}/model.pt2", "--train", f"{folder}/train.h5", "--valid", f"{folder}/valid.h5"]
subprocess.run([*train, *files, "--max-length", str(WINDOW), "--output", f"{folder}/run", *FLAGS.split()], check=True)

model.load_state_dict(lockstep.load(folder / "run"))
model.save_pretrained(folder / "fine-tuned")
tokenizer.save_pretrained(folder / "fine-tuned")

again, report = AutoModelForCausalLM.from_pretrained(folder / "fine-tuned", output_loading_info=True)
with torch.no_grad():
    gap = (
        again(held_out, labels=held_out).loss
        - json.loads((folder / "run" / "summary.json").read_text())["best"]["loss"]
    )
print(f"Loaded back with {len(report['missing_keys'])} missing keys; the losses differ by {gap.abs():.1e}.")
