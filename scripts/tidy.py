"""Runs clang-tidy on each source file, and skips those that passed before with the same content."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep" / "tidy"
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


def check(tool: str, version: str, source: Path, flags: list[str]) -> str:
    """Returns the complaints. Other libraries' headers count through their pinned or packaged version alone."""
    defines = [flag.replace(str(ROOT), "") for flag in flags if flag.startswith(("-D", "-std"))]
    key = hashlib.sha256(repr((version, str(source.relative_to(ROOT)), defines)).encode())
    for file in [ROOT / ".clang-tidy", ROOT / "requirements/build.txt", *with_own_headers(source)]:
        key.update(file.read_bytes())
    passed = CACHE / key.hexdigest()
    if passed.exists():
        return ""
    result = subprocess.run([tool, "--quiet", str(source), "--", *flags], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return result.stdout or result.stderr or f"{source}: clang-tidy ended with {result.returncode}\n"
    passed.touch()
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    database = json.loads((args.build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]).resolve(): flags_of(entry["command"]) for entry in database}
    sources = [file.resolve() for file in args.files if file.suffix == ".cpp"]
    for source in [source for source in sources if source not in flags]:
        # A stub stands in for a CUDA file, and a build has only one of the two.
        if source.stem.endswith("_none"):
            flags[source] = next(flags[other] for other in flags if other.parent == source.parent)
        else:
            print(f"clang-tidy: SKIPPED {source.relative_to(ROOT)}, which this build leaves out")
            sources.remove(source)

    version = subprocess.run([args.clang_tidy, "--version"], capture_output=True, text=True, check=True).stdout
    CACHE.mkdir(parents=True, exist_ok=True)
    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for complaints in pool.map(lambda source: check(args.clang_tidy, version, source, flags[source]), sources):
            print(complaints, end="", flush=True)
            failures += bool(complaints)
    print(f"clang-tidy: {len(sources) - failures} files clean, {failures} with complaints")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
