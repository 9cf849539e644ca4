"""The settings of `train` that a job starts with."""

from typing import Any

from lockstep.hub.job import ARCHIVE
from lockstep.hub.tasks import Task
from lockstep.hub.tokenizing import Tally

#: A micro-batch of about this many tokens keeps a core busy, and fits in memory.
TOKENS_IN_A_PASS = 2048
MOST_HELD_OUT = 2000


def batches(task: Task, train: Tally) -> dict[str, int]:
    samples = 32 if task.has_classes else 16
    if samples * train.tokens <= TOKENS_IN_A_PASS * train.samples and train.longest <= 512:
        return {"global-batch": samples}
    fitting = [size for size in (4, 2) if size * train.longest <= TOKENS_IN_A_PASS]
    return {"global-batch": samples, "batch-size": max(fitting, default=1)}


def settings_for_images(splits: dict[str, list[str]], has_lora: bool, seed: int) -> dict[str, Any]:
    settings: dict[str, Any] = {"model": f"$CONFIG_DIR/{ARCHIVE}", "task": "classify", **splits}
    settings |= {} if "valid" in splits else {"valid-fraction": 0.1}
    settings |= {"augment": "crop,flip", "seed": seed, "epochs": 10, "global-batch": 32, "metrics": "accuracy,f1_macro"}
    settings |= {"lr": 1e-3 if has_lora else 2e-4, "schedule": "cosine", "warmup": 0.05}
    return settings | ({"save-weights": "trained"} if has_lora else {})


def settings_for(task: Task, tallies: dict[str, Tally], pad_token: int, has_lora: bool, seed: int) -> dict[str, Any]:
    train = tallies["train"]
    settings: dict[str, Any] = {"model": f"$CONFIG_DIR/{ARCHIVE}", "task": task.train_task}
    settings |= {split: f"$CONFIG_DIR/{split}.h5" for split in tallies}
    if "valid" not in tallies and train.samples >= 10:
        settings["valid-fraction"] = float(f"{min(0.1, MOST_HELD_OUT / train.samples):.2g}")
    settings |= {"pad-token": pad_token, "seed": seed, "epochs": 3, **batches(task, train)}
    settings |= {"lr": 3e-4 if has_lora or task.train_task == "seq2seq" else 5e-5, "schedule": "linear", "warmup": 0.05}
    if len(tallies) > 1 or "valid-fraction" in settings:
        settings |= {"metrics": "accuracy,f1_macro"} if task.has_classes else {"predictions": "never"}
    return settings | ({"save-weights": "trained"} if has_lora else {})
