import csv
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from omegaconf import OmegaConf

import trpo
from tests.support import ROOT
from trpo.cli.report import main
from trpo.report import figures
from trpo.report.curves import learning_curves
from trpo.report.groups import group_runs
from trpo.report.ranking import rank
from trpo.report.runs import read_runs
from trpo.settings.presets import preset_settings

FOLLOWING = "batch_steps=2048 algo.max_kl=0.03 policy.action_scale=null"


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "sweep").mkdir()
    return tmp_path / "sweep"


@pytest.fixture
def add_run(sweep):
    """Writes a run whose training return is `slope` times its step."""

    def add(score=1.0, settings=(), *, seed=0, algo="trpo", steps=(100, 200, 300), slope=1, **summary):
        folder = sweep / str(len(list(sweep.iterdir())))
        folder.mkdir()
        config = OmegaConf.create(preset_settings("Some-v0", algo))
        for key, value in {"seed": seed, "run_dir": str(folder), **dict(settings)}.items():
            OmegaConf.update(config, key, value)
        OmegaConf.save(config, folder / "config.yaml")
        updates = [{"step": step, "seconds": step / 100, "episode/return": slope * step} for step in steps]
        (folder / "metrics.jsonl").write_text("".join(json.dumps(update) + "\n" for update in updates))
        summary = {"status": "finished", "steps": 0, "train_seconds": 0, "eval_return": score} | summary
        (folder / "summary.json").write_text(json.dumps(summary))
        return folder

    return add


@pytest.fixture
def report(sweep, capsys, monkeypatch):
    """Runs the command without its figures. Returns what it printed and the rows of its CSV file."""
    monkeypatch.setattr(figures, "write_figures", lambda rankings, folder: [])

    def run(*more_folders):
        main([str(sweep), *map(str, more_folders)])
        with (sweep / "report" / "results.csv").open(newline="") as file:
            return capsys.readouterr().out, list(csv.DictReader(file))

    return run


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def draw(sweep):
    return figures.draw_figure([rank(task) for task in group_runs(read_runs([sweep])[0])], "steps")


def test_groups_are_ranked_with_intervals_over_seeds(add_run, report):
    scores = [10, 30, 35, 40, 55, 60, 90, 200]
    for seed, score in enumerate(scores):
        add_run(score - 500, {"gamma": 0.5, "checkpoint_seconds": seed}, seed=seed)
        add_run(score, {"gamma": 0.6}, seed=seed)
    text, rows = report()
    assert columns(rows, "rank", "settings", "seeds", "mean", "iqm", "steps", "seconds") == [
        ("1", "gamma=0.6", "8", "65.0", "47.5", "300.0", "3.0"),
        ("2", "gamma=0.5", "8", "-435.0", "-452.5", "300.0", "3.0"),
    ]
    expected = scipy.stats.bootstrap([scores], np.mean, method="percentile", rng=0).confidence_interval
    assert (float(rows[0]["mean_low"]), float(rows[0]["mean_high"])) == pytest.approx(expected, abs=2)
    assert text.index("gamma=0.6") < text.index("gamma=0.5")
    assert f"\ntrpo-train env=Some-v0 algo=trpo gamma=0.6 {FOLLOWING}\n" in text


@pytest.mark.parametrize(
    ("best", "other", "remark"),
    [
        ([8, 9], [1, 2], "lies above all"),
        ([8, 9], [1, 2], "fewer than 5 seeds"),
        ([1, 9], [1, 2], "overlaps 1 other:"),
        ([8, 9], [1], "one seed"),
    ],
)
def test_the_verdict_says_how_sure_the_lead_is(add_run, report, best, other, remark):
    for gamma, scores in ((0.5, best), (0.6, other)):
        for seed, score in enumerate(scores):
            add_run(score, {"gamma": gamma}, seed=seed)
    assert remark in report()[0]


def test_small_returns_keep_their_digits(add_run, report):
    add_run(0.000012341)
    assert "0.00001234" in report()[0]


def test_a_repeated_seed_is_one_seed(add_run, report):
    add_run(1), add_run(3)
    text, rows = report()
    assert columns(rows, "seeds", "mean", "mean_low") == [("1", "2.0", "")]
    assert "same seed" in text
    add_run(8, seed=1)
    assert columns(report()[1], "seeds", "mean") == [("2", "5.0")]


@pytest.mark.parametrize(
    "change",
    [{"env.id": "Other-v0"}, {"env.kwargs.g": 3}, {"env.wrappers": ["m:W"]}, {"env.max_episode_steps": 7}],
)
def test_tasks_are_never_ranked_against_each_other(add_run, report, change):
    add_run(1), add_run(2, change)
    _, rows = report()
    assert [row["rank"] for row in rows] == ["1", "1"]
    assert rows[0]["task"] != rows[1]["task"]


def test_labels_leave_out_what_follows_from_the_algo(add_run, report):
    add_run(3), add_run(2, algo="sgd"), add_run(1, {"algo.lr": 7.0}, algo="momentum")
    assert [row["settings"] for row in report()[1]] == ["algo=trpo", "algo=sgd", "algo=momentum algo.lr=7.0"]


def test_labels_keep_what_differs_along_with_the_algo(add_run, report):
    add_run(2, {"gamma": 0.5}), add_run(1, {"gamma": 0.6}, algo="npg")
    assert [row["settings"] for row in report()[1]] == ["algo=trpo gamma=0.5", "algo=npg gamma=0.6"]


def test_failed_and_unfinished_runs_are_shown_and_not_scored(add_run, report):
    add_run(-5)
    stopped = add_run(999, seed=1, status="stopped")
    diverged = add_run(math.nan, seed=2)
    refused = add_run(None, {"algo.name": "trop", "policy": 3}, steps=(), status="failed", error="No\ntrop")
    text, rows = report()
    assert columns(rows, "rank", "seeds", "mean", "stopped", "failed") == [
        ("1", "1", "-5.0", "1", "0"),
        ("", "0", "", "0", "1"),
    ]
    assert f"{stopped}: stopped at step 300" in text
    assert f"{diverged}: finished at step 300, no evaluation return" in text
    assert f"{refused}: failed at step 0, No trop" in text
    assert "leaves out 2 of its 3 runs" in text


def test_without_evaluation_the_training_return_ranks(add_run, report):
    add_run(None, steps=range(1, 21))
    assert columns(report()[1], "measure", "mean") == [("final training return", "19.5")]


@pytest.mark.parametrize("tail", [b'{"step": 500, "seconds": 5.0, "episode/return": 1', b"\0\0\0", b'{"\xc3'])
def test_a_run_that_is_being_written_is_read(add_run, report, tail):
    folder = add_run()
    (folder / "summary.json").unlink()
    with (folder / "metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 400, "seconds": 4.0}\n' + tail)
    text, _ = report()
    assert "unknown at step 400, training return 300.0, no summary.json" in text
    assert "No winner" in text


def test_damaged_runs_are_named_and_the_rest_reported(add_run, report):
    add_run()
    (add_run(seed=1) / "metrics.jsonl").unlink()
    (add_run(seed=2) / "summary.json").write_text('{"status": "fini')
    (add_run(seed=3) / "config.yaml").write_text("env: [")
    (add_run(seed=4) / "config.yaml").unlink()
    text, rows = report()
    assert columns(rows, "seeds", "unknown") == [("2", "1")]
    assert all(f"sweep/{name}: " in text for name in "234")


def test_each_run_is_found_once(sweep, add_run, report):
    folder = add_run()
    (folder / ".hydra").mkdir()
    (folder / ".hydra" / "config.yaml").write_text((folder / "config.yaml").read_text())
    (sweep / "loop").symlink_to(sweep)
    (sweep / "a" / "b").mkdir(parents=True)
    add_run(seed=1).rename(sweep / "a" / "b" / "deep")
    assert columns(report(folder)[1], "finished", "unknown") == [("2", "0")]


@pytest.mark.parametrize(("name", "message"), [("", "Found no run"), ("absent", "is not a folder")])
def test_a_folder_without_runs_is_refused(sweep, name, message):
    done = subprocess.run([sys.executable, ROOT / "scripts/report.py", sweep / name], capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_an_output_folder_that_cannot_be_made_is_one_message(add_run):
    folder = add_run()
    with pytest.raises(SystemExit, match="Could not write the report"):
        main([str(folder), "--out", str(folder / "config.yaml")])


def test_in_the_checkout_the_command_names_the_script(add_run, report, monkeypatch):
    monkeypatch.chdir(ROOT)
    add_run()
    assert f"\npython scripts/train.py env=Some-v0 algo=trpo {FOLLOWING}\n" in report()[0]


def test_wrappers_are_compared_when_asked_but_evaluation_envs_never(add_run, report):
    add_run(1)
    add_run(2, {"env.wrappers": ["ClipAction"]})
    add_run(3, {"eval.env_kwargs.data": "easy"})
    assert [row["rank"] for row in report()[1]] == ["1", "1", "1"]
    assert columns(report("--compare-wrappers")[1], "task", "rank", "settings") == [
        ("Some-v0", "1", "env.wrappers=[ClipAction]"),
        ("Some-v0", "2", "env.wrappers=[]"),
        ("Some-v0 eval.env_kwargs.data=easy", "1", "algo=trpo"),
    ]


def test_skipped_folders_are_named(add_run, report, sweep):
    (add_run() / "the envs own").mkdir()
    add_run().rename(sweep / ".old")
    for name in ("crashed", ".submitit"):
        (sweep / name).mkdir()
    report()
    assert f"Skipped:\n  {sweep}/.old: It is hidden.\n  {sweep}/crashed: It has no config.yaml.\n\n" in report()[0]


def test_a_released_run_and_one_like_it_are_one_group(report, sweep):
    shutil.copytree(ROOT / "tests/storage/released/masks", sweep / "old")
    trpo.train(like=sweep / "old", seed=1, run_dir=sweep / "new", progress=False)
    assert columns(report()[1], "seeds", "finished") == [("2", "2")]


def test_text_is_not_a_formula_and_numbers_stay_numbers(add_run, report):
    add_run(-1, {"env.id": "=1+1"})
    assert columns(report()[1], "task", "mean") == [("'=1+1", "-1.0")]


def test_curves_cover_only_what_every_seed_logged(sweep, add_run):
    add_run(steps=(100, 250, 400), slope=1), add_run(seed=1, steps=(200, 900), slope=3)
    x, returns = learning_curves(read_runs([sweep])[0], "steps")
    assert 200 <= x[0] < 202 and 398 < x[-1] <= 400
    assert returns == pytest.approx(np.array([x, 3 * x]))


def test_a_failed_seed_is_drawn_apart_and_does_not_cut_the_mean_short(sweep, add_run):
    add_run(), add_run(seed=1, slope=3), add_run(None, seed=2, steps=(100, 150), status="failed")
    (panel,) = draw(sweep).axes
    mean, failed = panel.lines
    assert mean.get_xydata()[-1] == pytest.approx([300, 600], rel=0.01)
    assert (failed.get_linestyle(), round(failed.get_xdata()[-1])) == (":", 150)
    assert len(panel.collections) == 1


def test_seeds_that_share_no_range_are_drawn_one_by_one(sweep, add_run):
    add_run(steps=[100]), add_run(seed=1, steps=[200])
    assert [line.get_xydata().tolist() for line in draw(sweep).axes[0].lines] == [[[100, 100]], [[200, 200]]]


def test_a_crowded_figure_names_the_best_of_every_task(sweep, add_run):
    for index in range(12):
        add_run(index, {"batch_steps": index})
    add_run(-100, {"env.id": "Zoo-v0"}, algo="npg")
    figure = draw(sweep)
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels[:2] + labels[-1:] == ["batch_steps=11 (n=1)", "algo=npg (n=1)", "other settings (8)"]
    assert [len(panel.lines) for panel in figure.axes] == [12, 1]


def test_the_command_writes_its_files_without_torch_or_gymnasium(add_run, tmp_path):
    folder = add_run(settings={"env.id": r"$\not_math$"})
    code = "from trpo.cli.report import *; main(); assert not {'torch', 'gymnasium'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, folder], cwd=tmp_path, check=True)
    for axis in ("steps", "seconds"):
        assert Path(tmp_path, "report", f"return_vs_{axis}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(tmp_path, "report", f"return_vs_{axis}.pdf").read_bytes().startswith(b"%PDF")


def test_without_matplotlib_the_table_and_the_csv_still_come(sweep, add_run, tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, figures.__name__)
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    add_run()
    main([str(sweep), "--out", str(tmp_path / "out")])
    printed = capsys.readouterr()
    assert "Best:" in printed.out and "report extra" in printed.err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["results.csv"]


def test_settings_that_break_a_limit_come_last_the_least_broken_first(add_run, report):
    costs = {0.1: [9, 10], 0.2: [2, 11], 0.3: [20, 30], 0.4: [0, 0]}
    for (gamma, by_seed), score in zip(costs.items(), [2, 50, 90, 1], strict=True):
        for seed, cost in enumerate(by_seed):
            add_run(score, {"gamma": gamma, "limits": {"a/b": 10}}, seed=seed, eval_costs={"a/b": cost})
    text, rows = report()
    assert columns(rows, "settings", "cost/a/b", "limit/a/b", "held/a/b") == [
        ("gamma=0.1", "9.5", "10", "2"),
        ("gamma=0.4", "0.0", "10", "2"),
        ("gamma=0.2", "6.5", "10", "1"),
        ("gamma=0.3", "25.0", "10", "0"),
    ]
    assert "6.50 [2.00, 11.00]     10   1/2" in text and "gamma=0.2  (breaks a limit)" in text
    assert "limits.a/b=10" in rows[0]["command"]


def test_without_evaluation_the_training_costs_decide_and_are_drawn(add_run, report, sweep):
    for slope, limit in ((1, 500), (2, 100)):
        log = add_run(None, {"limits": {"cost": limit}}, slope=slope) / "metrics.jsonl"
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        log.write_text("".join(json.dumps(line | {"cost/cost": line["step"]}) + "\n" for line in lines))
    add_run(None, slope=0.5)
    text, rows = report()
    assert columns(rows, "settings", "cost/cost") == [
        ("limits.cost=500", "300.0"),
        ("limits.cost=null", ""),
        ("limits.cost=100", "300.0"),
    ]
    assert "The limits differ" in text
    rankings = [rank(task) for task in group_runs(read_runs([sweep])[0])]
    *curves, one, other = figures.draw_figure(rankings, "steps", of_costs=True).axes[0].lines
    assert [line.get_ydata() == pytest.approx(line.get_xdata()) for line in curves] == [True, True]
    assert {one.get_ydata()[0], other.get_ydata()[0]} == {100, 500}
