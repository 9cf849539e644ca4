"""Measures loading CSV beside pandas, how the start grows, and training from large files beside data in memory."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import h5py
import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
from jobs import ENVIRONMENT, megabytes_of_ranks

RANDOM = np.random.default_rng(0)
TABLES = {"fractions": (20_000, 50), "pixels": (5_000, 784)}


def write_table(path: Path, kind: str, scale: int) -> None:
    """The larger file repeats the smaller one's rows."""
    rows, columns = TABLES[kind]
    values = (
        RANDOM.normal(size=(rows, columns)).astype("f4")
        if kind == "fractions"
        else RANDOM.integers(0, 256, TABLES[kind])
    )
    table = pandas.DataFrame(values).add_prefix("c").assign(label=RANDOM.choice(["cat", "dog"], rows))
    header, _, body = table.to_csv(index=False).partition("\n")
    path.write_text(f"{header}\n{body * scale}")


def load(build: Path, path: Path) -> tuple[float, float]:
    command = [build / "benchmarks" / "load_bench", path]
    seconds, megabytes, _ = subprocess.check_output(command, env={**os.environ, **ENVIRONMENT}, text=True).split()
    return float(seconds), float(megabytes)


def load_with_pandas(path: Path) -> float:
    started = time.perf_counter()
    pandas.read_csv(path)
    return time.perf_counter() - started


def compare_tables(build: Path, folder: Path, rounds: int) -> None:
    for kind in TABLES:
        paths = {scale: folder / f"{kind}-{scale}.csv" for scale in (1, 10)}
        for scale, path in paths.items():
            write_table(path, kind, scale)
        runs = [
            {scale: (*load(build, path), load_with_pandas(path)) for scale, path in paths.items()}
            for _ in range(rounds)
        ]
        small, large = (np.median([run[scale] for run in runs], axis=0) for scale in paths)
        for (seconds, _, rival), path in zip((small, large), paths.values(), strict=True):
            print(
                f"{kind}, {path.stat().st_size / 1e6:.0f} MB: {seconds:.2f} s, {rival / seconds:.2f}x as fast as pandas"
            )
        print(
            f"{kind} at ten times the rows: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory"
        )


def write_parquet(path: Path, rows: int, columns: int, groups: int) -> None:
    values = pandas.DataFrame(RANDOM.normal(size=(rows, columns)).astype("f4")).add_prefix("c")
    group = pyarrow.Table.from_pandas(values.assign(label=RANDOM.integers(0, 10, rows)))
    with pyarrow.parquet.ParquetWriter(path, group.schema, use_dictionary=False) as writer:
        for _ in range(groups):
            writer.write_table(group)


def compare_starts(build: Path, folder: Path, rounds: int) -> None:
    for scale in (1, 10):
        write_parquet(folder / f"rows-{scale}", 50_000, 50, 2 * scale)
        (folder / f"files-{scale}").mkdir()
        for index in range(100 * scale):
            write_parquet(folder / f"files-{scale}" / f"{index}.parquet", 500, 50, 1)
    for kind in ("rows", "files"):
        runs = [[load(build, folder / f"{kind}-{scale}")[0] for scale in (1, 10)] for _ in range(rounds)]
        small, large = np.median(runs, axis=0)
        print(f"Parquet with ten times the {kind}: {small:.2f} s and {large:.2f} s, {large / small:.1f}x the time")


def write_large_file(path: Path, gigabytes: float) -> None:
    block = RANDOM.normal(size=(8192, 784)).astype("f4")
    blocks = int(np.ceil(gigabytes * 2**30 / block.nbytes))
    if path.suffix == ".parquet":
        write_parquet(path, 4 * len(block), 784, -(-blocks // 4))
        return
    with h5py.File(path, "w") as file:
        samples = file.create_dataset("x", (blocks * len(block), 784), "f4")
        for index in range(blocks):
            samples[index * len(block) : (index + 1) * len(block)] = block
        file["y"] = RANDOM.integers(0, 10, len(samples))


def train(build: Path, path: Path, in_memory: str, watch_memory: bool) -> tuple[float, float]:
    """Samples a second by the wall clock, and the peak of private memory. Watching that costs time."""
    with tempfile.TemporaryDirectory() as output:
        flags = f"--max-steps 4000 --log-every 500 --checkpoint-every never --in-memory {in_memory}".split()
        flags += ["--cache", f"{path.parent}/cache-{in_memory}"]
        command = ["mpirun", "--oversubscribe", "-np", "2", str(build / "train"), "--train", str(path), *flags]
        peak = 0.0
        environment = {**os.environ, **ENVIRONMENT}
        with subprocess.Popen([*command, "--output", output], env=environment, stdout=subprocess.PIPE) as job:
            while watch_memory and job.poll() is None:
                peak = max([peak, *megabytes_of_ranks(job.pid, r"Private_\w+")])
                time.sleep(0.05)
            stamps = [time.perf_counter() for line in job.stdout or [] if b"/4000" in line.replace(b",", b"")]
        batch = json.loads(Path(output, "summary.json").read_text())["global_batch"]
    return 500 * batch / median(np.diff(stamps)), peak


def compare_large_file(build: Path, path: Path, rounds: int, gigabytes: float) -> None:
    write_large_file(path, gigabytes)
    _, peak = train(build, path, "256MB", watch_memory=True)
    rates = np.median(
        [[train(build, path, size, False)[0] for size in ("256MB", "1TB")] for _ in range(rounds)], axis=0
    )
    path.unlink()
    print(f"{gigabytes:g} GB as {path.suffix}: {rates[0]:.0f} samples a second, {rates[0] / rates[1]:.0%} of in memory")
    print(f"  peak private memory of a rank: {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--gigabytes", type=float, default=4, help="of the large files; 0 leaves them out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare_tables(args.build, Path(folder), args.rounds)
        compare_starts(args.build, Path(folder), args.rounds)
        for name in ("large.h5", "large.parquet") if args.gigabytes else ():
            compare_large_file(args.build, Path(folder, name), args.rounds, args.gigabytes)


if __name__ == "__main__":
    main()
