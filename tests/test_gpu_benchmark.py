import json
import subprocess
import sys

from tests.support import ENVIRONMENT, ROOT


def test_the_small_mode_takes_every_kind_of_measurement(tmp_path):
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "small", "--results", tmp_path / "results.jsonl"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = list(map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines()))
    assert {each["name"].split("/")[0] for each in results} == {"checks", "collection", "race"}
    assert all("value" in each or ("rsl_rl" in each["name"] and "skipped" in each) for each in results)
