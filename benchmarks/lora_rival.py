"""Transformers' Trainer with PEFT on a job of `lockstep prepare`. lora.py starts it under mpirun."""

import json
import sys
import time
from pathlib import Path

import h5py
import peft
import torch
import transformers
from jobs import tell_torch_its_rank


class Clock(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        self.ends.append(time.time())


def main() -> None:
    job, output, batch, updates, precision = sys.argv[1:]
    tell_torch_its_rank()
    torch.set_num_threads(1)
    adapter = peft.PeftConfig.from_pretrained(f"{job}/pretrained")
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    base = transformers.AutoModelForCausalLM.from_pretrained(
        adapter.base_model_name_or_path, dtype=dtype, use_cache=False
    )
    with h5py.File(f"{job}/train.h5", locking=False) as file:
        rows = [{name: file[name][index].tolist() for name in file} for index in range(len(file["labels"]))]
    settings = transformers.TrainingArguments(
        output,
        use_cpu=True,
        bf16=precision == "bf16",
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
        per_device_train_batch_size=int(batch),
        train_sampling_strategy="sequential",
        max_steps=int(updates),
        learning_rate=3e-4,
        optim="adamw_torch_fused",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    clock = Clock()
    padding = transformers.DataCollatorForSeq2Seq(transformers.AutoTokenizer.from_pretrained(f"{job}/pretrained"))
    trainer = transformers.Trainer(peft.get_peft_model(base, adapter), settings, padding, rows, callbacks=[clock])
    trainer.train()
    if trainer.is_world_process_zero():
        result = [clock.ends[-1] - clock.ends[0], trainer.state.log_history[0]["loss"]]
        Path(output, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
