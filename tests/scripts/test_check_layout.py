"""The check of the layout finds each kind of fault."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from launch import ROOT


@pytest.mark.parametrize(
    ("file", "included", "fault"),
    [
        ("io/files/files.cpp", "runtime/world.h", None),
        ("io/files/files.cpp", "trainers/task.h", "a later layer"),
        ("io/files/files.cpp", "runtime/job/slurm.h", "private to its layer"),
        ("io/files/files.cpp", "io/formats/formats.h", "the later folder formats"),
        ("io/files/files.cpp", "io/loader.h", "the later folder loading"),
        ("io/loader.h", "io/files/sizes.h", "not installed"),
        ("io/other/new.cpp", "runtime/world.h", "not among the FOLDERS"),
    ],
)
def test_a_planted_include(file, included, fault):
    for layer in ("runtime", "collectives", "io", "trainers", "models", "cli"):
        shutil.copytree(ROOT / layer, layer)
    shutil.copy(ROOT / "CMakeLists.txt", ".")
    Path(file).parent.mkdir(exist_ok=True)
    with open(file, "a") as source:
        source.write(f"#include <lockstep/{included}>\n")
    result = subprocess.run([sys.executable, ROOT / "scripts/check_layout.py", "."], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == ((1, 1) if fault else (0, 0))
    assert (fault or "") in result.stderr
