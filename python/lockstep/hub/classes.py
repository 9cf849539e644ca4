"""The names of classes and tags, and their numbers."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from lockstep.hub.errors import listed, suggestion
from lockstep.hub.rows import Row

IGNORED = -100
MOST_CLASSES = 100_000


def name_of(row: Row, column: str, value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str):
        value = re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", value).strip())
    if value is None or value == "":
        raise row.refuse(f"{column!r} is empty. Fill it in, or remove the row.")
    if not isinstance(value, str | int) or (row.from_table and re.fullmatch(r"-?\d*\.\d+", str(value))):
        raise row.refuse(f"{column!r} has {str(value)[:40]!r}, which is no class. Give a name or a whole number.")
    if column not in row.class_names or value == IGNORED:
        return str(value)
    names = row.class_names[column]
    if not isinstance(value, int) or not 0 <= value < len(names):
        raise row.refuse(f"{column!r} is {value}, which stands for none of {listed(names)}. Leave such rows out.")
    return names[value]


def loose_form(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def find_classes(labels: Iterable[tuple[Row, str, object]], of_model: Mapping[int, str]) -> list[str]:
    """In the order of the model, if it has these classes; else in the file's own, if it has one; else sorted."""
    declared: dict[str, None] = {}
    by_loose_form: dict[str, str] = {}
    for row, column, value in labels:
        declared = declared or dict.fromkeys(row.class_names.get(column, []))
        name = name_of(row, column, value)
        if (other := by_loose_form.setdefault(loose_form(name), name)) != name and name not in declared:
            raise row.refuse(
                f"the labels {other!r} and {name!r} differ only in letter case, width or a full stop. Spell them alike."
            )
        if len(by_loose_form) > MOST_CLASSES:
            raise row.refuse(f"{column!r} has over {MOST_CLASSES:,} different values. Name the classes with --key.")
    found = (set(by_loose_form.values()) | set(declared)) - {str(IGNORED)}
    spelt = {name.casefold(): name for name in found}
    in_models_order = [spelt.get(of_model[index].casefold(), of_model[index]) for index in sorted(of_model)]
    if found <= set(in_models_order) and len(set(in_models_order)) == len(in_models_order):
        return in_models_order
    if all(re.fullmatch(r"0|-?[1-9]\d*", name) for name in found) and not declared:
        return sorted(found, key=int)
    return [*declared, *sorted(found - set(declared))]


def number_of(row: Row, column: str, value: object, numbers: Mapping[str, int]) -> int:
    name = name_of(row, column, value)
    if name != str(IGNORED) and name not in numbers:
        raise row.refuse(
            f"the label {name!r} is none of the training rows': {listed(numbers)}.{suggestion(name, numbers)} "
            "Mend it, or add a training row that has it."
        )
    return numbers.get(name, IGNORED)
