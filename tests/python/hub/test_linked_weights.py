"""A job whose weights stay in the model's own files is the job that has them in its archive."""

import shutil
from pathlib import Path

import pytest
import torch
import transformers
from launch import assert_same_run, refused, run
from safetensors.torch import load_file, save_file
from tiny_hub import rows_for, save_model, write_rows

import lockstep
from lockstep.hub.tasks import TASKS

FLAGS = "--global-batch 6 --batch-size 2 --max-steps 3 --lr 0.01 --reproducible"


@pytest.mark.parametrize(
    ("task", "kind", "layers", "lora"),
    [
        ("chat", "llama", {"num_hidden_layers": 3}, 2),
        ("classify", "gpt2", {"n_layer": 3}, None),
        ("seq2seq", "t5", {"num_layers": 3, "num_decoder_layers": 1}, None),
    ],
)
def test_it_trains_sharded_or_whole_and_loads_in_transformers(task, kind, layers, lora):
    save_model(kind, "base", torch.bfloat16 if lora else torch.float32, **layers)
    if lora:
        model = transformers.AutoModelForCausalLM.from_pretrained("base")
        Path("base/model.safetensors").unlink()
        model.save_pretrained("base", max_shard_size="8KB")
    how = {"task": task, "train": write_rows("a.jsonl", rows_for(task)), "lora": lora}
    lockstep.prepare("base", **how, link_weights=True, output="linked")
    assert len(list(Path("linked/weights").iterdir())) == len(list(Path("base").glob("*.safetensors")))
    run(f"--config linked/config.yaml {FLAGS} --max-steps 0 --output start")
    lockstep.save("start", merge=bool(lora), output="untrained")
    kind = getattr(transformers, f"AutoModelFor{TASKS[task].head}")
    expected = kind.from_pretrained("base", dtype=torch.float32).base_model.state_dict()
    torch.testing.assert_close(kind.from_pretrained("untrained").base_model.state_dict(), expected, rtol=0, atol=0)

    shutil.rmtree("base")
    run(f"--config linked/config.yaml {FLAGS} --output whole")
    run(f"--config linked/config.yaml {FLAGS} --sharding full --bucket-size 1KB --shard-size 2KB --output sharded", 2)
    assert_same_run("sharded", "whole")
    lockstep.save("sharded", merge=bool(lora), output="saved")
    assert not any(kind.from_pretrained("saved", output_loading_info=True)[1].values())

    next(Path("linked/weights").iterdir()).unlink()
    refused("--config linked/config.yaml", "linked/weights/model", "Copy the job's whole folder")


def test_files_that_do_not_hold_the_model_are_not_linked(monkeypatch, capsys):
    save_model("gpt2", "base", n_layer=3)
    stored = load_file("base/model.safetensors")
    del stored["transformer.h.2.ln_1.bias"]
    save_file(stored, "base/model.safetensors")
    how = {"task": "text", "train": write_rows("a.jsonl", rows_for("text")), "output": "job"}
    with pytest.raises(lockstep.InputError, match="lack 'transformer.h.2.ln_1.bias'"):
        lockstep.prepare("base", link_weights=True, **how)
    monkeypatch.setattr("lockstep.hub.linking.LARGE_MODEL", 1000)
    lockstep.prepare("base", **how)
    assert "The whole model is loaded" in capsys.readouterr().out and not Path("job/weights").exists()
