"""Measures images a second from JPEG files, beside torchvision's DataLoader on the same cores."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from jobs import ENVIRONMENT, in_turn
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import datasets, transforms
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

#: ImageNet's usual size, and a camera's; each with its count of files.
SIZES = {(500, 375): 1600, (2600, 1733): 256}
SCALING = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
CORES = len(os.sched_getaffinity(0))


def write_images(folder: Path, size: tuple[int, int], count: int) -> None:
    for label, values in enumerate(load_sample_images().images):
        (folder / str(label)).mkdir(parents=True)
        Image.fromarray(values).resize(size, Image.Resampling.LANCZOS).save(folder / "photo.jpg", quality=90)
        content = (folder / "photo.jpg").read_bytes()
        for index in range(count // 2):
            (folder / str(label) / f"{index}.jpg").write_bytes(content)
    (folder / "photo.jpg").unlink()


def read_tensor(path: str) -> torch.Tensor:
    return decode_image(path, ImageReadMode.RGB)


def torchvision_loader(folder: Path, with_pillow: bool) -> torch.utils.data.DataLoader[torch.Tensor]:
    if with_pillow:
        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        data = datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.Normalize(*SCALING)]))
    else:
        steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
        data = datasets.ImageFolder(folder, v2.Compose([*steps, v2.Normalize(*SCALING, True)]), loader=read_tensor)
    loader = torch.utils.data.DataLoader(data, 32, shuffle=True, num_workers=CORES, persistent_workers=True)
    rate_of(loader)
    return loader


def rate_of(loader: torch.utils.data.DataLoader[torch.Tensor]) -> float:
    started = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/benchmarks/load_bench"))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for size, count in SIZES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "images")
            write_images(folder, size, count)
            loaders = {"Pillow": torchvision_loader(folder, True), "v2 on tensors": torchvision_loader(folder, False)}
            rates: dict[str, list[float]] = {name: [] for name in ["Lockstep", *loaders]}
            environment = {**os.environ, **ENVIRONMENT, "LOCKSTEP_CACHE": f"{scratch}/cache"}
            for index in range(args.rounds):
                for name in in_turn(list(rates), index):
                    if name in loaders:
                        rates[name].append(rate_of(loaders[name]))
                    else:
                        said = subprocess.check_output([args.program, folder, str(CORES)], env=environment)
                        rates[name].append(float(said.split()[-1]))
        for name, each in rates.items():
            ratio = median(rates["Lockstep"]) / median(each)
            print(f"{size[0]} x {size[1]}, {name}: {median(each):.0f} images a second; Lockstep has {ratio:.2f}x that")


if __name__ == "__main__":
    main()
