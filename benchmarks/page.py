"""Figures as Markdown, and their places in the docs."""

import math
import os
import platform
import re
import subprocess
import zlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

Row = dict[str, str]
PACKAGES = ("torch", "numpy", "gymnasium", "mujoco", "sb3-contrib", "tianshou")


def number(value: float, form: str = "{:,.0f}") -> str:
    return "n/a" if math.isnan(value) else form.format(value)


def rate(seconds_per_step: float) -> str:
    return number(round(1 / seconds_per_step, -1))


def times(ratio: float) -> str:
    return number(ratio, "{:.2f}x")


def share(fraction: float) -> str:
    return number(fraction, "{:.0%}")


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if abs(seconds) < 1e-3 else (1e3, "ms") if abs(seconds) < 1 else (1, "s")
    return number(seconds * scale, "{:.3g} " + unit)


def table(rows: Sequence[Row]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    versions = [f"{name} {found.version}" for name in PACKAGES for found in metadata.distributions(name=name)]
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{gigabytes:.0f} GB, {platform.system()}. Python {platform.python_version()}, {', '.join(versions)}."
    )


def revision() -> str:
    """The last commit that changed the trainer, with a fingerprint of any changes since."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(
            ["git", *arguments, "--", "trpo", "conf", ":!trpo/pretrained"], cwd=Path(__file__).parents[1], text=True
        )

    changes = git("diff", "HEAD")
    return git("log", "-1", "--format=%h").strip() + (f"+{zlib.crc32(changes.encode()):08x}" if changes else "")


def rewrite(page: Path, name: str, text: str) -> None:
    opening, closing = f"<!-- {page.stem}:{name} -->", f"<!-- /{page.stem}:{name} -->"
    before, rest = page.read_text(encoding="utf-8").split(opening)
    _, after = rest.split(closing)
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", encoding="utf-8")
