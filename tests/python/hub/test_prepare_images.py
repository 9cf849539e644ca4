import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
import transformers
import yaml
from launch import BUILD, run
from PIL import Image
from sklearn.datasets import load_sample_image

import lockstep

pytestmark = pytest.mark.skipif(not (BUILD / "liblockstep_images.so").exists(), reason="built without libvips")


def save_model(kind):
    timm = pytest.importorskip("timm")  # It brings torchvision, which every image processor needs.
    torch.manual_seed(0)
    if kind == "timm":
        how = {"input_size": (3, 32, 32), "crop_pct": 0.95}
        timm.models.save_for_hf(
            timm.create_model("test_resnet", pretrained_cfg_overlay=how), "base", safe_serialization=True
        )
        config = json.loads(Path("base/config.json").read_text())
        Path("base/config.json").write_text(json.dumps(config | {"model_args": None}))
        return
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 28}, crop_pct=0.875, resample=3)
    else:
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained("base")
    processor.save_pretrained("base")


@pytest.mark.parametrize(("kind", "lora", "crop"), [("resnet", None, 0.875), ("timm", None, 0.95), ("vit", 2, "none")])
def test_a_model_trains_on_a_folder_and_predicts_as_in_transformers(kind, lora, crop):
    save_model(kind)
    photo = Image.fromarray(load_sample_image("flower.jpg"))
    for index in range(21):
        folder = Path("photos", ["rose", "iris", "lily"][index % 3])
        folder.mkdir(parents=True, exist_ok=True)
        photo.crop((15 * index, 0, 15 * index + 300, 240)).save(folder / f"{index}.jpg")
    lockstep.prepare("base", task="image", train="photos", output="job", lora=lora)
    assert yaml.safe_load(Path("job/config.yaml").read_text())["image-crop"] == crop
    run("--config job/config.yaml --epochs 3 --lr 0.02 --output out", 2)
    run("predict out photos --output p.csv")
    lockstep.save("out", output="tuned", merge=bool(lora))

    model = transformers.AutoModelForImageClassification.from_pretrained("tuned")
    predicted = pandas.read_csv("p.csv")
    images = [Image.open(Path("photos", file)) for file in predicted["file"]]
    scores = model(**transformers.AutoImageProcessor.from_pretrained("tuned")(images, return_tensors="pt")).logits
    assert list(model.config.id2label.values()) == ["iris", "lily", "rose"]
    np.testing.assert_allclose(predicted[["p_iris", "p_lily", "p_rose"]], scores.softmax(1).detach(), atol=0.01)
    with pytest.raises(lockstep.InputError, match="a subfolder for each"):
        lockstep.prepare("base", task="image", train="photos/rose", output="other")
