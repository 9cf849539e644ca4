"""Runs clang-tidy on each source file, and skips those that passed before with the same content."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep" / "tidy"
PREAMBLES = {"tensor": ["ATen/core/Tensor.h", "ATen/TensorOperators.h"], "torch": ["torch/torch.h"]}
COMMON_HEADERS = ["filesystem", "span", "thread", "nlohmann/json.hpp", "gtest/gtest.h"]
INCLUDE = re.compile(r'^#include (?:<lockstep/(.+)>|"(.+)")', re.MULTILINE)


def flags_of(command: str) -> list[str]:
    """The flags that decide what the code means. GCC's warnings and precompiled headers are nothing to Clang."""
    words = shlex.split(command)
    flags = []
    for before, word in zip(words, words[1:], strict=False):
        if word.startswith(("-I", "-D", "-std=", "-isystem")) or before == "-isystem":
            flags.append(word)
    return flags


def with_own_headers(source: Path) -> list[Path]:
    found = [source]
    for file in found:
        for public, local in INCLUDE.findall(file.read_text()):
            places = [ROOT / public] if public else [file.parent / local, ROOT / "tests" / local]
            found.extend(place for place in places if place.exists() and place not in found)
    return found


def stamp_of(source: Path, version: str) -> Path:
    """Exists once this content has passed. Other libraries' headers count through their pinned version alone."""
    key = hashlib.sha256(f"{version}{source.relative_to(ROOT)}".encode())
    for file in [ROOT / ".clang-tidy", ROOT / "requirements/build.txt", *with_own_headers(source)]:
        key.update(file.read_bytes())
    return CACHE / key.hexdigest()


def preamble_for(source: Path) -> str | None:
    text = "".join(file.read_text() for file in with_own_headers(source))
    if re.search(r"#include <torch/(torch.h|nn|optim|data|csrc|library.h)", text):
        return "torch"
    return "tensor" if "#include <ATen/core/Tensor.h>" in text else None


def precompile(tool: str, name: str, flags: list[str], folder: Path) -> Path:
    """Parsing LibTorch's headers would otherwise take nine tenths of the time."""
    header = folder / f"{name}.h"
    header.write_text("".join(f"#include <{each}>\n" for each in [*PREAMBLES[name], *COMMON_HEADERS]))
    compiler = tool.replace("clang-tidy", "clang++")
    output = header.with_suffix(".pch")
    options = ["-x", "c++-header", "-fpch-instantiate-templates", *(f for f in flags if not f.startswith("-D"))]
    subprocess.run([compiler, *options, "-DNDEBUG", str(header), "-o", str(output)], check=True)
    return output


def check(tool: str, source: Path, flags: list[str], stamp: Path) -> str:
    """Returns the complaints."""
    result = subprocess.run([tool, "--quiet", str(source), "--", *flags], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return result.stdout or result.stderr or f"{source}: clang-tidy ended with {result.returncode}\n"
    stamp.touch()
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    database = json.loads((args.build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]).resolve(): flags_of(entry["command"]) for entry in database}
    for unity in [file for file in flags if file.parent.name == "Unity"]:
        flags |= {Path(part).resolve(): flags[unity] for part in re.findall(r'#include "(.+)"', unity.read_text())}
    sources = [file.resolve() for file in args.files if file.suffix == ".cpp"]
    for source in [source for source in sources if source not in flags]:
        # A stub stands in for a CUDA file, and a build has only one of the two.
        if source.stem.endswith("_none"):
            flags[source] = next(flags[other] for other in flags if other.parent == source.parent)
        elif "#include" not in source.read_text():
            flags[source] = ["-std=c++20"]
        else:
            print(f"clang-tidy: SKIPPED {source.relative_to(ROOT)}, which this build leaves out")
            sources.remove(source)

    version = subprocess.run([args.clang_tidy, "--version"], capture_output=True, text=True, check=True).stdout
    CACHE.mkdir(parents=True, exist_ok=True)
    stamps = {source: stamp_of(source, version) for source in sources}
    due = [source for source in sources if not stamps[source].exists()]
    failures = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        users = {name: [source for source in due if preamble_for(source) == name] for name in PREAMBLES}
        builds = {
            name: pool.submit(precompile, args.clang_tidy, name, flags[group[0]], Path(scratch))
            for name, group in users.items()
            if group
        }
        for name, build in builds.items():
            for source in users[name]:
                flags[source] = [*flags[source], "-DNDEBUG", "-include-pch", str(build.result())]
        for complaints in pool.map(lambda source: check(args.clang_tidy, source, flags[source], stamps[source]), due):
            print(complaints, end="", flush=True)
            failures += bool(complaints)
    print(f"clang-tidy: {len(sources) - failures} files clean, {failures} with complaints")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
