import shutil
import signal
from pathlib import Path

import datasets
import numpy as np
import pandas
import pytest
import torch
from jobs import Job, published_steps, wait_until
from launch import BUILD, assert_close, assert_same_run, refused, run, weights
from PIL import Image, ImageOps
from samples import QUICK, learnt, read_hdf5
from sklearn.datasets import load_sample_image
from torch import nn

import lockstep

pytestmark = pytest.mark.skipif(not (BUILD / "liblockstep_images.so").exists(), reason="built without libvips")
PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def write_folder(root="photos", count=12):
    for index in range(count):
        path = Path(root, ["bird", "cät"][index % 2], f"{index:02}.{['jpg', 'PNG', 'jpeg'][index % 3]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        PHOTO.crop((20 * index, 9 * index, 20 * index + 90, 9 * index + 60 + 5 * index)).save(path)
    return sorted(Path(root).glob("*/*"))


class Pixels(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)

    def forward(self, x):
        return {"logits": self.head(x.mean((2, 3))), "pixels": x * 1}


@pytest.mark.parametrize("bicubic", [False, True])
def test_pixels_are_those_of_torchvision(bicubic):
    transforms = pytest.importorskip("torchvision.transforms")
    Path("new").mkdir()
    turned = Image.Exif()
    turned[0x0112] = 6
    PHOTO.save("new/plain.jpg")
    PHOTO.save("new/progressive.jpg", progressive=True)
    PHOTO.save("new/turned.jpg", exif=turned)
    PHOTO.resize((2600, 1733)).save("new/large.jpg")
    PHOTO.resize((150, 101), Image.LANCZOS).save("new/small.png")
    PHOTO.convert("L").save("new/grey.jpg")
    PHOTO.convert("P").save("new/palette.png")
    PHOTO.convert("CMYK").save("new/cmyk.jpg")
    Image.merge("RGBA", [*PHOTO.split(), PHOTO.convert("L")]).save("new/alpha.png")
    Image.merge("LA", [PHOTO.convert("L")] * 2).save("new/grey-alpha.png")
    Image.fromarray(np.asarray(PHOTO.convert("L"), np.uint16) * 257).save("new/grey16.png")
    write_folder()
    lockstep.export(Pixels(), torch.rand(2, 3, 224, 224), "m.pt2")
    how = f"--image-crop 0.875 --image-filter {'bicubic' if bicubic else 'bilinear'} --normalize standard"
    run(f"--model m.pt2 --train photos {how} --max-steps 1 --output out")
    run("predict out new --output p.h5", 2)
    found, scaling = read_hdf5("p.h5"), learnt("out")["scaling"]

    filter = transforms.InterpolationMode("bicubic" if bicubic else "bilinear")
    fit = transforms.Compose([transforms.Resize(256, filter), transforms.CenterCrop(224), transforms.ToTensor()])
    errors = {}
    for name, pixels in zip(found["input_file"], found["pixels"], strict=True):
        image = PHOTO.convert("L") if name == "grey16.png" else ImageOps.exif_transpose(Image.open(f"new/{name}"))
        unscaled = pixels * np.c_[scaling["deviation"]][..., None] + np.c_[scaling["mean"]][..., None]
        errors[name] = 255 * np.abs(unscaled - fit(image.convert("RGB")).numpy()).mean()
    assert len(errors) == 11 and max(errors.values()) < 2, errors


def test_a_folder_a_table_of_paths_and_parquet_give_the_same_run():
    files = write_folder()
    for stray in (".DS_Store", "bird/Thumbs.db", "bird/._00.jpg", "__MACOSX/bird/00.jpg", ".ipynb_checkpoints/a.png"):
        Path("photos", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", stray).write_text("stray")
    flags = f"{QUICK} --image-size 16 --augment crop,flip --test-fraction 0.25 --global-batch 5 --batch-size 2"
    flags += " --reproducible"
    run(f"--train photos {flags} --output folder")
    assert learnt("folder")["class_names"] == ["bird", "cät"]

    labels = [file.parent.name for file in files]
    Path("lists").mkdir()
    pandas.DataFrame({"path": [f"../{file}" for file in files], "label": labels}).to_csv("lists/t.csv", index=False)
    rows = datasets.Dataset.from_dict({"image": [{"bytes": each.read_bytes()} for each in files], "label": labels})
    rows.cast_column("image", datasets.Image()).to_parquet("t.parquet")
    sources = ["lists/t.csv --workers 3"]
    if (BUILD / "liblockstep_arrow.so").exists():
        sources += ["t.parquet", "t.parquet --in-memory 0"]
    for ranks, source in enumerate(sources, 1):
        run(f"--train {source} {flags} --output {ranks}", ranks)
        assert_same_run(str(ranks), "folder")
    run(f"predict {ranks} photos --output p.csv")
    assert list(pandas.read_csv("p.csv")["file"]) == [str(file.relative_to("photos")) for file in files]


def test_augmentation_changes_each_epoch_and_survives_a_kill():
    write_folder()
    flags = "--train photos --image-size 8 --model cnn --global-batch 12 --log-every 1"
    run(f"{flags} --augment crop,flip --epochs 120 --output whole", 2)
    with Job(f"{flags} --augment crop,flip --epochs 120 --output out", 2) as job:
        wait_until(lambda: published_steps("out"))
        job.signal(1, signal.SIGKILL)
        assert job.wait() != 0
    assert "resuming" in run(f"{flags} --augment crop,flip --epochs 120 --output out", 2)
    assert_close(weights("out"), weights("whole"), 0)
    refused(f"{flags} --epochs 130 --output out", "--augment")

    for augment, distinct in (("none", 1), ("flip", 4), ("crop", 4)):
        run(f"{flags} --no-shuffle --lr 0 --epochs 4 --augment {augment} --valid photos --output {augment}")
        log = pandas.read_json(f"{augment}/metrics.jsonl", lines=True, precise_float=True).groupby("split")["loss"]
        assert log.nunique().to_dict() == {"train": distinct, "valid": 1}


def test_an_image_that_cannot_be_read_is_named():
    files = write_folder(count=40)
    whole = files[0].read_bytes()
    faults = {
        "is damaged": whole[: len(whole) - 300],
        "is empty": b"",
        "is neither JPEG nor PNG": b"RIFF....WEBP",
        "the limit is 100,000,000": None,
    }
    for phrase, content in faults.items():
        files[0].write_bytes(content) if content is not None else Image.new("1", (11_000, 10_000)).save(files[0], "PNG")
        refused("--train photos", f"file '{files[0].relative_to('photos')}'", phrase, "--missing drop", ranks=2)
    said = run(f"--train photos {QUICK} --missing drop --output out")
    assert "Left out 1 image" in said and "39 training" in said and "Checking" not in said

    Path("t.csv").write_text(f"path,label\n{files[1]},a\nlost.jpg,b\n")
    refused("--train t.csv", "line 3", "'lost.jpg' is empty, or is not there")
    refused("--train photos/bird", "is in no subfolder")
    for split in ("train", "val"):
        shutil.copytree("photos", f"all/{split}")
    refused("--train all", "holds the splits train, val")
    refused("--train photos --model transformer", "holds images")
    refused("--augment flip", "these inputs are none")
    refused("--train photos --image-size 0", "--image-size must be from 1")
