import difflib
from collections.abc import Iterable
from importlib.util import find_spec


class InputError(ValueError):
    """A model, a file or an option cannot be used. The message names the place and the remedy."""


def require_packages(*names: str, extra: str = "hub") -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise InputError(
            f"this needs {' and '.join(missing)}. Install the companion with its extra, as in: "
            f"pip install './python[{extra}]'"
        )


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [repr(name)[:40] for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggestion(word: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(word).lower(), list(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(". ")[:300]
