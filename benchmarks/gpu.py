"""Check and time the trainer on a GPU, or on the CPU, and write the tables of docs/speed.md.

Set-up: pip install -e ".[atari]" && pip install --no-deps -r benchmarks/requirements.txt
It needs no network, and skips a peer that is not installed. Each result is saved as it comes, and the same command
again takes only those that are missing. On a GPU it stops in time to end within eight minutes.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import page
import torch
from batched.jobs import PLANS, jobs
from batched.tables import Results, describe

HERE = Path(__file__).resolve().parent
_SECONDS_ON_A_GPU, _LONGEST_JOB = 450, 90


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("mode", choices=PLANS, help="small runs on the CPU in seconds, measures nothing and leaves the docs alone")
    add("--only", default="", metavar="TEXT", help="take just the jobs with this in their name, such as race/Swingup")
    add("--again", action="store_true", help="replace the saved results")
    add("--results", type=Path, metavar="FILE", help="default: benchmarks/results/gpu_MODE.jsonl")
    arguments = parser.parse_args()
    if arguments.mode == "cuda" and not torch.cuda.device_count():
        parser.error("torch sees no GPU. The modes cpu and small need none.")
    if arguments.mode == "small" and not arguments.results:
        parser.error("small needs --results")
    return arguments


def _provenance(device: str) -> dict[str, str]:
    card = f"{torch.cuda.get_device_name()}. " if device == "cuda" else ""
    peer = "".join(f" rsl-rl-lib {found.version}." for found in metadata.distributions(name="rsl-rl-lib"))
    provenance = {"machine": card + page.machine() + peer}
    with suppress(OSError, subprocess.CalledProcessError):  # a copy of the files alone has none
        provenance["revision"] = page.revision()
    return provenance


def save(path: Path, name: str, result: dict) -> None:
    with path.open("a") as file:
        print(json.dumps({"name": name, **result}), file=file)
    print(name, *(f"{kind}: {result[kind]}" for kind in ("value", "skipped", "failed") if kind in result), flush=True)


def load(path: Path) -> Results:
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {line["name"]: line for line in lines}


def take(path: Path, name: str, job: Callable, device: str) -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", category=UserWarning, module="batched")  # about runs that are meant to be short
    try:
        result = {"value": job()}
    except Exception as error:
        if isinstance(absent := error.__cause__ or error, ModuleNotFoundError):
            result = {"skipped": f"{absent.name} is not installed"}
        else:
            traceback.print_exc()
            result = {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:200]}
    save(path, name, result | _provenance(device))


def take_apart(path: Path, name: str, job: Callable, device: str, deadline: float) -> None:
    """In a process of its own, as an error on a GPU spoils all that follows it there."""
    process = multiprocessing.get_context("forkserver").Process(target=take, args=(path, name, job, device))
    process.start()
    process.join(max(min(deadline - time.monotonic(), _LONGEST_JOB), 0))
    if (code := process.exitcode) != 0:
        process.kill()
        why = {"failed": f"it ended with code {code}"} if code else {"failed": "it took too long"}
        save(path, name, ({"skipped": "out of time"} if time.monotonic() > deadline else why) | {"machine": ""})


def main() -> None:
    arguments, deadline = parse_arguments(), time.monotonic() + _SECONDS_ON_A_GPU
    plan, path = PLANS[arguments.mode], arguments.results or HERE / "results" / f"gpu_{arguments.mode}.jsonl"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    multiprocessing.set_forkserver_preload(["batched.jobs", "batched.with_rsl_rl", "torch._dynamo"])
    saved = {} if arguments.again else load(path)
    for name, job in jobs(plan):
        if arguments.only not in name or "value" in saved.get(name, {}):
            continue
        if plan.device == "cpu":
            take(path, name, job, plan.device)
        elif time.monotonic() < deadline:
            take_apart(path, name, job, plan.device, deadline)
        else:
            save(path, name, {"skipped": "out of time", "machine": ""})
    results = load(path)
    print(f"\n{(text := describe(results, plan))}")
    if arguments.mode != "small":
        page.rewrite(HERE.parent / "docs" / "speed.md", arguments.mode, text)
    sys.exit(any("failed" in result for result in results.values()))


if __name__ == "__main__":
    main()
