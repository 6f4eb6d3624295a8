"""Train the presets, the defaults and sb3-contrib, and write the tables and the figure of docs/scores.md.

Set-up: pip install -e ".[mujoco,box2d,report]" && pip install --no-deps -r benchmarks/requirements.txt
Each run is saved as it ends, and the same command again takes only those that are missing.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import page
from scoring import figure
from scoring.plan import PRESET_SEEDS, SECTIONS, Run
from scoring.results import Results
from scoring.tables import TABLES
from scoring.training import TRAINERS, measure

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
RESULTS = HERE / "results" / "scores.jsonl"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, tasks = parser.add_argument, sorted({run.env for runs in SECTIONS.values() for run in runs})
    add("sections", nargs="*", default=list(SECTIONS), help=f"any of {', '.join(SECTIONS)} (default: all)")
    add("--tasks", nargs="+", choices=tasks, default=tasks, metavar="ID", help="train on just these, such as Ant-v5")
    add("--seeds", nargs="+", type=int, default=PRESET_SEEDS, metavar="N", help="train just these")
    add("--only", choices=TRAINERS, help="train just this side")
    add("--again", action="store_true", help="replace the saved runs, though nothing has changed")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="runs at once (default: one a core)")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    return arguments


def measured(run: Run) -> tuple[Run, dict]:
    return run, measure(run)


def train(runs: list[Run], jobs: int, results: Results) -> None:
    # Imports are off the clock. The peer's optimiser imports dynamo at first use.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    multiprocessing.set_forkserver_preload(["torch._dynamo", "mujoco", *TRAINERS.values()])
    context = multiprocessing.get_context("forkserver")
    # MuJoCo writes its log into the working folder.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), context.Pool(jobs, maxtasksperchild=1) as pool:
        for done, (run, curve) in enumerate(pool.imap_unordered(measured, runs), start=1):
            results.add(run, curve)
            print(f"{done}/{len(runs)} {run}: {curve['returns'][-1]} in {curve['seconds'][-1]} s", file=sys.stderr)


def main() -> None:
    arguments, machine = parse_arguments(), page.machine()
    results = Results(RESULTS, machine)
    wanted = dict.fromkeys(run for name in arguments.sections for run in SECTIONS[name] if run.env in arguments.tasks)
    chosen = [run for run in wanted if arguments.only in (None, run.side) and run.seed in arguments.seeds]
    due = [run for run in chosen if arguments.again or results.is_due(run)]
    if due:
        train(due, arguments.jobs, results)
    page.rewrite(DOCS / "scores.md", "machine", machine)
    for name, rows_of in TABLES.items():
        rows = list(rows_of(results))
        page.rewrite(DOCS / "scores.md", name, page.table(rows) if rows else "Not measured.")
    figure.draw(results, DOCS / "images" / "race.png")


if __name__ == "__main__":
    main()
