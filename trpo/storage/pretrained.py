"""The policies that come with trpo, one for each preset."""

import os
from pathlib import Path

from trpo.errors import TrpoError, did_you_mean

FOLDER = Path(__file__).resolve().parents[1] / "pretrained"
_PREFIX = "pretrained:"


def name_in(path: str | os.PathLike[str]) -> str | None:
    """None for an ordinary path. `./pretrained:x` is one, and so is any that exists."""
    text = os.fspath(path)
    return text.removeprefix(_PREFIX) if text.startswith(_PREFIX) and not os.path.exists(text) else None


def file_of(name: str) -> Path:
    """By the preset's name, or by the id of the env that it was trained on."""
    files = {alias: file for file in FOLDER.glob("*.pt") for alias in (file.stem, file.stem.rpartition("-")[0])}
    if name not in files:
        presets = sorted(alias for alias, file in files.items() if alias != file.stem)
        raise TrpoError(f"There is no {_PREFIX}{name}. Choose from {', '.join(presets)}.{did_you_mean(name, files)}")
    return files[name]
