"""--init-from takes weights as Transformers stores them."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from launch import refused, run
from safetensors.torch import load_file, save_file
from tiny_hub import save_model

import lockstep


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("bert"), torch.randint(3, 99, (4, 5))
    config = transformers.AutoConfig.from_pretrained(save_model("bert", folder / "base"))
    lockstep.export(transformers.BertForMaskedLM(config), {"input_ids": ids, "labels": ids.clone()}, folder / "m.pt2")
    lockstep.write_data(folder / "a.h5", {"input_ids": ids, "labels": ids})
    return folder


def start(files, source):
    return f"--model {files}/m.pt2 --train {files}/a.h5 --task tag --max-steps 0 --init-from {source}"


def test_a_folder_shards_and_their_index_give_the_same_weights(files):
    model = transformers.BertForMaskedLM.from_pretrained(files / "base")
    model.save_pretrained("shards", max_shard_size="5KB")
    assert len(list(Path("shards").glob("*.safetensors"))) > 2
    for index, source in enumerate([files / "base", "shards", "shards/model.safetensors.index.json"]):
        run(f"{start(files, source)} --output {index}", 2)
        torch.testing.assert_close(lockstep.load(str(index)), model.state_dict(), rtol=0, atol=0)

    listing = json.loads(Path("shards/model.safetensors.index.json").read_text())
    last = max(listing["weight_map"].values())
    save_file({}, f"shards/{last}")
    refused(start(files, "shards"), last, "which its index lists")
    Path("shards", last).unlink()
    refused(start(files, "shards"), last)
    refused(start(files, "shards/config.json"), "no weight_map")
    Path("shards/model.safetensors.index.json").unlink()
    refused(start(files, "shards"), "has no model.safetensors")


def test_a_body_with_old_names_loads_into_a_model_with_a_head(files):
    body = {
        name: torch.randn_like(each)
        for name, each in load_file(files / "base/model.safetensors").items()
        if name.startswith("bert.")
    }
    old = {
        name[5:].replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): each
        for name, each in body.items()
    }
    Path("body").mkdir()
    save_file(old, "body/model.safetensors")
    refused(start(files, "body"), "missing: cls.", "--init-partial")
    run(f"{start(files, 'body')} --init-partial --output out")
    torch.testing.assert_close({name: lockstep.load("out")[name] for name in body}, body, rtol=0, atol=0)
