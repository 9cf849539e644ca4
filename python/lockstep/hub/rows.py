"""Reads users' files a row at a time."""

import codecs
import csv
import gzip
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from lockstep.hub.errors import InputError, first_line, listed, require_packages, suggestion

LONGEST_LINE = 64 << 20
#: Of plain text, this many characters are tokenized at a time.
TEXT_BLOCK = 1 << 16
#: What Datasets calls the splits in a folder of several.
SPLIT_NAMES = {"train": ["train"], "valid": ["validation", "valid", "dev"], "test": ["test"]}


@dataclass
class Row:
    place: str
    values: Mapping[str, Any]
    #: For a column of class indices, the names that its file has for them.
    class_names: Mapping[str, list[str]] = field(default_factory=dict)
    #: Its cells are all text, so a list is written as JSON.
    from_table: bool = False
    #: It is a part of a longer text.
    continues: bool = False
    #: The columns that the user has named for keys.
    keys: Mapping[str, str] = field(default_factory=dict)

    def refuse(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    def find(self, *usual: str) -> str | None:
        """The column of the first key, which also goes by the other names."""
        wanted = [self.keys[usual[0]]] if usual[0] in self.keys else usual
        exact = [name for name in wanted if name in self.values]
        loose = [name for name in self.values if name.strip().lower() in wanted]
        return next(iter(exact + loose), None)

    def column(self, *usual: str) -> str:
        if (found := self.find(*usual)) is not None:
            return found
        wanted = self.keys.get(usual[0], usual[0])
        one_column = self.from_table and len(self.values) == 1
        raise self.refuse(
            f"there is no {wanted!r}, only {listed(self.values)}.{suggestion(wanted, self.values)} "
            f"Name the right one with --key {usual[0]}=NAME{', or pass --delimiter' if one_column else ''}."
        )

    def text(self, *usual: str, may_be_empty: bool = False) -> str:
        column = self.column(*usual)
        return self.as_text(self.values[column], repr(column), may_be_empty)

    def as_text(self, value: object, what: str, may_be_empty: bool = False) -> str:
        if value is None or (isinstance(value, str) and not value.strip() and not may_be_empty):
            raise self.refuse(f"{what} is empty. Fill it in, or remove the row.")
        if not isinstance(value, str):
            raise self.refuse(f"{what} must be text, but is {str(value)[:60]!r}, a {type(value).__name__}. Mend it.")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise self.refuse(f"{what} has half of a character, as from cutting an emoji. Remove that.") from None
        return value

    def items(self, *usual: str) -> list[Any]:
        """A list; in a table's cell as JSON, or with spaces between its items."""
        column = self.column(*usual)
        value = self.values[column]
        if isinstance(value, str) and re.match(r"""\s*\[\s*["'{]""", value):
            try:
                value = json.loads(value)
            except ValueError:
                raise self.refuse(f"{column!r} is a list that is not JSON. Save the data as JSON Lines.") from None
        elif isinstance(value, str):
            is_numbers = value.startswith("[") and not value.strip("[], -0123456789\n")
            value = value.strip("[]").replace(",", " ").split() if is_numbers else value.split()
        if not isinstance(value, list) or not value:
            raise self.refuse(f"{column!r} must be a list with something in it. Mend it, or remove the row.")
        return value


@dataclass(frozen=True)
class Reader:
    encoding: str | None = None
    delimiter: str | None = None
    keys: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Use a name such as windows-1252.") from None
        if self.delimiter not in (None, "tab") and len(str(self.delimiter)) != 1:
            raise InputError(f"--delimiter must be one character, or tab, but is {self.delimiter!r}.")

    def rows(self, paths: Sequence[Path], split: str) -> Iterator[Row]:
        for path in paths:
            if not path.exists():
                raise InputError(f"{str(path)!r} does not exist. Check --{split}.")
            row = None
            for row in arrow_rows(path, split) if path.is_dir() or kind_of(path) == ".parquet" else self.of_text(path):
                row.keys = self.keys
                yield row
            if row is None:
                raise InputError(f"{str(path)!r} has no rows. Check --{split}.")

    def of_text(self, path: Path) -> Iterator[Row]:
        kind = kind_of(path)
        if kind in (".csv", ".tsv"):
            header = next((line for line in self.lines(path) if line.strip()), "")
            delimiter = self.delimiter or max("\t" if kind == ".tsv" else ",;\t", key=header.count)
            return table_rows(path, self.lines(path), "\t" if delimiter == "tab" else delimiter)
        if kind in (".json", ".jsonl", ".ndjson"):
            return json_rows(path, self.lines(path))
        if kind in (".txt", ".md"):
            return text_blocks(path, self.lines(path))
        raise InputError(
            f"{str(path)!r} must end in .csv, .tsv, .json, .jsonl, .parquet or .txt. Rename or convert it."
        )

    def lines(self, path: Path) -> Iterator[str]:
        """Bytes that are no text come through as surrogates, so that the message can name their line."""
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        number = 0
        try:
            file: IO[str]
            with opener(path, "rt", encoding=self.encoding or "utf-8", errors="surrogateescape", newline="") as file:
                while line := file.readline(LONGEST_LINE):
                    number += 1
                    line.encode()
                    if "\0" in line:
                        raise InputError(
                            f"{str(path)!r}, line {number} has a NUL. Remove it, or pass --encoding utf-16-le."
                        )
                    if len(line) == LONGEST_LINE:
                        raise InputError(f"{str(path)!r}, line {number} is longer than 64 MB. Split it into rows.")
                    yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError:
            raise InputError(
                f"{str(path)!r}, line {max(number, 1)} is not {self.encoding or 'UTF-8'} text. Name its encoding "
                "with --encoding, as in windows-1252 or utf-16."
            ) from None
        except (OSError, EOFError) as error:
            raise InputError(f"{str(path)!r} cannot be read: {first_line(error)}. Copy it again.") from None


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def table_rows(path: Path, lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_LINE)
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    header: list[str] = []
    while True:
        place = f"{str(path)!r}, line {reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f"{place} has a quotation mark out of place ({error}). Check --delimiter; put a cell that has such "
                "marks in quotes, and double them."
            ) from None
        if cells is None:
            return
        if not "".join(cells).strip():
            continue
        if not header:
            header = cells
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise InputError(f"{place} names two columns {twice[0]!r}. Rename one.")
        elif len(cells) != len(header):
            raise InputError(
                f"{place} has {len(cells)} cells, and the header has {len(header)}: {listed(header)}. "
                "Check --delimiter, and put cells that contain it in quotes."
            )
        else:
            yield Row(place, dict(zip(header, cells, strict=True)), from_table=True)


def json_rows(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    def parse(text: str, first: int) -> Any:  # noqa: ANN401
        try:
            return json.loads(text.rstrip())
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(
                f"{str(path)!r}, line {first + getattr(error, 'lineno', 1) - 1} is not JSON: "
                f"{getattr(error, 'msg', 'it is nested too deeply')}. Write an object on each line, or one list."
            ) from None

    def row(place: str, value: object) -> Row:
        if not isinstance(value, dict):
            raise InputError(f'{place} is no JSON object. Write each row with its keys, as in {{"text": "..."}}.')
        return Row(place, value)

    is_first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if is_first and line.lstrip().startswith("["):
            for index, value in enumerate(parse(line + "".join(lines), number), 1):
                yield row(f"{str(path)!r}, row {index}", value)
            return
        is_first = False
        yield row(f"{str(path)!r}, line {number}", parse(line, number))


def text_blocks(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    block, first = "", 1
    for number, line in enumerate(lines, 1):
        if len(block) >= TEXT_BLOCK and line.strip():
            yield Row(f"{str(path)!r}, from line {first}", {"text": block}, continues=True)
            block, first = "", number
        block += line.replace("\r\n", "\n")
    if block.strip():
        yield Row(f"{str(path)!r}, from line {first}", {"text": block})


def saved_splits(path: Path) -> dict[str, str]:
    """For a folder of several splits, what it calls each of Lockstep's."""
    listing = path / "dataset_dict.json"
    present = json.loads(listing.read_text())["splits"] if listing.is_file() else []
    return {split: name for split, names in SPLIT_NAMES.items() for name in reversed(names) if name in present}


def arrow_rows(path: Path, split: str) -> Iterator[Row]:
    require_packages("datasets", "pyarrow")
    import datasets
    import pyarrow.parquet

    try:
        if path.is_dir():
            data = datasets.load_from_disk(str(path / saved_splits(path).get(split, "")))
            if not isinstance(data, datasets.Dataset):
                raise InputError(f"{str(path)!r} has only the splits {listed(data)}. Name the folder of one of them.")
            features, batches = data.features, data.with_format("arrow").iter(256)
        else:
            file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
            features, batches = datasets.Features.from_arrow_schema(file.schema_arrow), file.iter_batches(256)
        names = {
            column: inner.names
            for column, feature in features.items()
            if isinstance(inner := getattr(feature, "feature", feature), datasets.ClassLabel)
        }
        for number, values in enumerate((each for batch in batches for each in batch.to_pylist()), 1):
            yield Row(f"{str(path)!r}, row {number}", values, names)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(
            f"{str(path)!r} is neither a whole Parquet file nor a folder from save_to_disk: {first_line(error)}. "
            "Write it again."
        ) from None
