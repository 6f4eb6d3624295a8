"""`limits.KEY=` on a command line, for any key that an env's info may have."""

import re
from typing import Any

_PREFIX = "limits."
_NOT_IN_A_KEY = re.compile(r"^[^A-Za-z_]|[^A-Za-z\d_-]", re.ASCII)
_ESCAPE = re.compile(r"_x([\dA-F]{1,5})_")


def for_hydra(text: str) -> str:
    """An override, with a limit's key escaped as Hydra needs it and each way to remove limits written as null.

    Hydra could not delete a limit that only an earlier run has, and would merge `{}` into a preset's limits.
    """
    name, equals, value = text.lstrip("+~").partition("=")
    if name != "limits" and not name.startswith(_PREFIX):
        return text
    if text.startswith("~") or (name, value) == ("limits", "{}"):
        equals, value = "=", "null"
    key = _NOT_IN_A_KEY.sub(lambda odd: f"_x{ord(odd[0]):X}_", name[len(_PREFIX) :])
    return f"++{name[: len(_PREFIX)]}{key}{equals}{value}"


def info_key(key: Any) -> Any:
    """Undoes the escaping."""
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), key) if isinstance(key, str) else key
