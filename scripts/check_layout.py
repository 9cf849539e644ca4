"""Checks the includes of the product's sources against the order of the layers and of the folders in each.

The headers at the top of a layer are its interface, and its folders are private. A header at the top counts as part of
the folder that has the source file of its name.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MOST_FILES = 22
INCLUDE = re.compile(r"^#include <lockstep/(.+)>", re.MULTILINE)


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.layers = [*re.findall(r"set\(layers (.*)\)", (root / "CMakeLists.txt").read_text())[0].split(), "cli"]
        self.folders = {
            layer: re.findall(r"FOLDERS\s([^A-Z)]*)", (root / layer / "CMakeLists.txt").read_text())[0].split()
            for layer in self.layers
        }

    def files(self) -> list[Path]:
        found = (path for layer in self.layers for path in (self.root / layer).rglob("*"))
        return sorted(path.relative_to(self.root) for path in found if path.suffix in (".h", ".cpp"))

    def folder_of(self, file: Path) -> str | None:
        """None for a header at the top that has no source file."""
        layer, *inner = file.parent.parts
        if inner:
            return "/".join(inner)
        sources = (each for each in self.folders[layer] if (self.root / layer / each / f"{file.stem}.cpp").exists())
        return next(sources, None)

    def fault_of(self, file: Path, included: Path) -> str | None:
        layer, other = file.parts[0], included.parts[0]
        is_private = len(included.parts) > 2
        if self.layers.index(other) > self.layers.index(layer):
            return "which is of a later layer"
        if is_private and other != layer:
            return "which is private to its layer"
        if is_private and len(file.parts) == 2 and file.suffix == ".h":
            return "which is not installed"
        order, mine, theirs = self.folders[layer], self.folder_of(file), self.folder_of(included)
        if other == layer and mine in order and theirs in order and order.index(theirs) > order.index(mine):
            return f"which is of the later folder {theirs}"
        return None

    def faults(self) -> Iterator[str]:
        files = self.files()
        for folder in sorted({file.parent for file in files}):
            layer, *inner = folder.parts
            if inner and "/".join(inner) not in self.folders[layer]:
                yield f"{folder} is not among the FOLDERS in {layer}/CMakeLists.txt"
            if (count := sum(file.parent == folder for file in files)) > MOST_FILES:
                yield f"{folder} has {count} source files. Split it by job."
        for file in files:
            for included in INCLUDE.findall((self.root / file).read_text()):
                if fault := self.fault_of(file, Path(included)):
                    yield f"{file} includes {included}, {fault}"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    sys.exit("\n".join(Layout(root).faults()) or None)
