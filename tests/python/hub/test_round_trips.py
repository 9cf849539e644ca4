"""prepare, train and save give the model that Transformers and PEFT give on the same batches."""

import copy
import json
import shutil
from pathlib import Path

import pandas as pd
import peft
import pytest
import torch
import transformers
from launch import records, refused, run, summary
from tiny_hub import batch_of, rows_for, samples_of, save_model, write_rows

import lockstep
from lockstep.hub.models import Source
from lockstep.hub.tasks import TASKS

SAME_BATCHES = "--no-shuffle --global-batch 6 --batch-size 2 --optimizer sgd --lr 0.2 --schedule constant --warmup 0"


def loaded(folder, task, **how):
    kind = getattr(transformers, f"AutoModelFor{TASKS[task].head}")
    if not Path(folder, "adapter_config.json").exists():
        model, report = kind.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        return model
    base = peft.PeftConfig.from_pretrained(folder).base_model_name_or_path
    config = transformers.AutoConfig.from_pretrained(folder)
    return peft.PeftModel.from_pretrained(kind.from_pretrained(base, config=config, dtype=torch.float32), folder, **how)


@pytest.mark.parametrize(
    ("task", "kind", "lora"),
    [
        ("classify", "distilbert", None),
        ("classify", "gpt2", 2),
        ("classify", "roberta", 2),
        ("tag", "bert", None),
        ("text", "gpt2", None),
        ("chat", "llama", 2),
        ("seq2seq", "t5", None),
    ],
)
def test_five_updates_match_and_the_saved_model_loads(task, kind, lora):
    save_model(kind, "base", torch.bfloat16 if lora else torch.float32)
    write_rows("a.jsonl", rows_for(task))
    lockstep.prepare(
        "base",
        task=task,
        train="a.jsonl",
        valid="a.jsonl",
        lora=lora,
        lora_targets=["all-linear"] if kind == "llama" else None,
        output="made",
    )
    shutil.move("made", "job [moved]")
    for steps in (0, 5):
        run(f"--config 'job [moved]/config.yaml' {SAME_BATCHES} --max-steps {steps} --log-every 1 --output {steps}", 2)
        lockstep.save(str(steps), output=f"saved-{steps}")

    model, samples = loaded("saved-0", task, is_trainable=True).train(), samples_of("job [moved]/train.h5")
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.2), []
    for step in range(5):
        optimizer.zero_grad()
        losses.append(model(**batch_of(samples[6 * step : 6 * step + 6], model.config)).loss)
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    assert [each["loss"] for each in records("5", "train")] == pytest.approx([each.item() for each in losses], abs=1e-5)
    trained = loaded("saved-5", task)
    for name, expected in model.state_dict().items():
        if "original_module" not in name:  # PEFT keeps the head's random start, and never uses it.
            torch.testing.assert_close(trained.state_dict()[name], expected, rtol=0, atol=1e-5)
    everything = batch_of(samples, model.config)
    assert trained(**everything).loss.item() == pytest.approx(summary("5")["best"]["loss"], abs=1e-5)
    assert transformers.AutoTokenizer.from_pretrained("saved-5").get_vocab()
    assert summary("5")["timing"]["tokens_per_second"] > summary("5")["timing"]["samples_per_second"] / 100

    if lora:
        lockstep.save("5", merge=True, output="merged")
        torch.testing.assert_close(loaded("merged", task)(**everything).logits, trained(**everything).logits)
    if task == "classify":
        assert trained.config.id2label == {0: "10", 1: "20", 2: "300"}
        run("predict 5 'job [moved]/valid.h5' --output p.csv")
        best = trained(**everything).logits.argmax(1).tolist()
        assert pd.read_csv("p.csv", dtype=str)["label"].tolist() == [trained.config.id2label[each] for each in best]
        config = json.loads(Path("saved-5/config.json").read_text())
        Path("saved-5/config.json").write_text(json.dumps(config | {"id2label": {0: "20", 1: "10", 2: "300"}}))
        refused("--config 'job [moved]/config.yaml' --init-from saved-5", "classes in another order")
    if task == "seq2seq":
        assert len({(len(each["input_ids"]) > len(each["labels"])) for each in samples}) == 2
        refused("predict 5 'job [moved]/valid.h5' --output p.csv", "generate with Transformers")
        refused("--task seq2seq", "no built-in model")


def test_an_adapter_on_a_changed_model_is_saved_only_merged():
    model = transformers.AutoModelForCausalLM.from_pretrained(save_model("gpt2", "base"))
    how = {"task": "text", "train": write_rows("a.jsonl", rows_for("text")), "output": "job"}
    with pytest.raises(lockstep.InputError, match="no head"):
        lockstep.prepare(model.base_model, **how)
    settings = peft.LoraConfig(r=1, fan_in_fan_out=True, task_type="CAUSAL_LM")
    with pytest.raises(lockstep.InputError, match="named 'default'"):
        lockstep.prepare(peft.get_peft_model(copy.deepcopy(model), settings, "mine"), **how)
    adapted = peft.get_peft_model(model, settings)
    assert not Source(adapted, False).has_own_base(TASKS["text"], adapted)
    model.transformer.ln_f.bias.data += 1
    lockstep.prepare(adapted, **how)
    run("--config job/config.yaml --max-steps 1 --output run")
    with pytest.raises(lockstep.InputError, match="Pass --merge"):
        lockstep.save("run", output="saved")
    lockstep.save("run", merge=True, output="saved")
    assert loaded("saved", "text").transformer.ln_f.bias.equal(model.transformer.ln_f.bias)


def test_a_loaded_model_gets_a_plain_template_and_a_run_saves_only_with_its_own_job(capsys):
    model = transformers.AutoModelForCausalLM.from_pretrained(save_model("gpt2", "base"))
    model.generation_config.max_new_tokens = 7
    rows = [{"prompt": "the " * length, "completion": "a cat"} for length in (1, 2, 30)]
    lockstep.prepare(model, task="chat", train=write_rows("a.jsonl", rows), max_length=26, output="job")
    said = capsys.readouterr().out
    assert "gets a plain one" in said and "[[a cat</s>]]" in said and "1 cut at 26 tokens, 1 left out with no" in said
    run("--config job/config.yaml --output run")

    shutil.move("job", "moved")
    with pytest.raises(lockstep.InputError, match="holds no job.*--job"):
        lockstep.save("run", output="saved")
    shutil.copytree("moved", "other")
    Path("other/job.json").write_text(json.dumps({"task": "chat", "has_lora": False, "id": "0"}))
    with pytest.raises(lockstep.InputError, match="another job"):
        lockstep.save("run", job="other", output="saved")
    with pytest.raises(lockstep.InputError, match="no adapters"):
        lockstep.save("run", job="moved", merge=True, output="saved")
    lockstep.save("run", job="moved", output="saved")
    talk = [{"role": "user", "content": "a"}]
    saved = transformers.AutoTokenizer.from_pretrained("saved")
    assert saved.apply_chat_template(talk, tokenize=False, add_generation_prompt=True) == "<s>User:\na\n\nAssistant:\n"
    assert loaded("saved", "chat").generation_config.max_new_tokens == 7
