import io
import json
import re

import pytest
from google.protobuf.json_format import MessageToDict
from PIL import Image
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.custom_scalar.custom_scalars_plugin import CustomScalarsPlugin
from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment, list_session_groups

import trpo
from trpo.settings.presets import preset_settings
from trpo.storage.board import SCORE, Board

TINY = {"total_steps": 128, "batch_steps": 64, "num_envs": 2, "progress": False}
DAMAGE = {"none": b"", "cut off": b"\x40\0\0", "zeros": bytes(40), "garbled": b"\x02" + bytes(11) + b"\xff" * 6}


def served(folder):
    """What TensorBoard's tabs are built on."""
    runs = EventMultiplexer().AddRunsFromDirectory(str(folder))
    runs.Reload()
    return TBContext(multiplexer=runs, data_provider=MultiplexerDataProvider(runs, str(folder)))


def table(folder, sort_by="seed"):
    context = RequestContext(), backend_context.Context(served(folder)), ""
    columns = get_experiment.Handler(*context, api_pb2.GetExperimentRequest()).run().hparam_infos
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=10,
        allowed_statuses=[api_pb2.STATUS_UNKNOWN],
        col_params=[{"hparam": sort_by, "order": api_pb2.ORDER_ASC}],
    )
    rows = list_session_groups.Handler(*context, request).run().session_groups
    types = {column.name: api_pb2.DataType.Name(column.type) for column in columns}
    return types, {row.name: MessageToDict(row) for row in rows}


def logged(folder, tag):
    """Every record in the files, with none of the purging that some readers do."""
    events = [event for path in folder.glob("*tfevents*") for event in LegacyEventFileLoader(str(path)).Load()]
    return [(event.step, each.simple_value) for event in events for each in event.summary.value if each.tag == tag]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    trpo.train("CartPole", **TINY, run_dir=folder / "a", eval={"episodes": 2})
    trpo.train("Pendulum", **TINY, run_dir=folder / "b", eval={"episodes": 1, "every": 100}, env={"kwargs": {"g": 9}})
    short = {"max_episode_steps": 5}
    trpo.train("CartPole", **TINY, run_dir=folder / "c", eval={"episodes": 1, "every": 64, "video": True}, env=short)
    return folder


def test_each_job_is_one_run_and_one_row_with_its_score(sweep):
    assert sorted(served(sweep).multiplexer.Runs()) == ["a", "b", "c"]
    rows = table(sweep)[1]
    assert table(sweep / "a")[1]["."]["metricValues"] == rows["a"]["metricValues"]
    assert list(rows) == ["a", "b", "c"]
    for name, row in rows.items():
        scores = {each["name"]["tag"]: each["value"] for each in row["metricValues"]}
        assert scores[SCORE] == pytest.approx(json.loads((sweep / name / "summary.json").read_text())["eval_return"])


def test_the_columns_have_the_same_types_whatever_is_null(sweep):
    types, rows = table(sweep, sort_by="eval.every")
    assert all(table(sweep / name)[0] == types for name in rows)
    assert [row["hparams"].get("eval.every") for row in rows.values()] == [64, 100, None]
    assert [row["hparams"]["env.kwargs"] for row in rows.values()] == ["{}", "{g: 9}", "{}"]
    kinds = {"DATA_TYPE_FLOAT64": float, "DATA_TYPE_STRING": str, "DATA_TYPE_BOOL": bool}
    for row in rows.values():
        assert all(isinstance(value, kinds[types[name]]) for name, value in row["hparams"].items())
    assert [kinds[types[name]] for name in ("algo.lr", "eval.video", "policy.hidden")] == [float, bool, str]


def test_every_line_of_the_layout_is_a_logged_curve(sweep):
    layout = json.loads(CustomScalarsPlugin(served(sweep)).layout_impl(RequestContext(), ""))
    charts = [chart for category in layout["category"] for chart in category["chart"]]
    tags = EventAccumulator(str(sweep / "c")).Reload().Tags()["scalars"]
    assert "Trust region" in [category["title"] for category in layout["category"]]
    for pattern in (pattern for chart in charts for pattern in chart["multiline"]["tag"]):
        assert sum(bool(re.match(pattern, tag)) for tag in tags) == 1, pattern


def test_a_cost_shares_a_chart_with_its_limit_and_has_columns():
    settings = {"limits": {"reward_ctrl": 0}, "eval": {"episodes": 1, "every": 64}}
    run = trpo.train("Reacher-v5", **TINY, **settings)
    layout = json.loads(CustomScalarsPlugin(served(run.dir)).layout_impl(RequestContext(), ""))
    ((chart,),) = (category["chart"] for category in layout["category"] if category["title"] == "Limits")
    tags = EventAccumulator(str(run.dir)).Reload().Tags()["scalars"]
    charted = {tag for tag in tags for pattern in chart["multiline"]["tag"] if re.match(pattern, tag)}
    assert charted == {f"{name}/reward_ctrl" for name in ("cost", "cost_limit", "cost_estimate", "eval/cost")}
    row = table(run.dir)[1]["."]
    scores = {each["name"]["tag"]: each["value"] for each in row["metricValues"]}
    assert row["hparams"]["limits.reward_ctrl"] == 0
    assert scores["eval/final_cost/reward_ctrl"] == pytest.approx(run.summary["eval_costs"]["reward_ctrl"])


def test_the_video_is_an_animation(sweep):
    (video,) = EventAccumulator(str(sweep / "c")).Reload().Images("eval/video")
    with Image.open(io.BytesIO(video.encoded_image_string)) as gif:
        assert gif.n_frames > 1 and gif.size == (video.width, video.height)


@pytest.mark.parametrize("resumed_at", [0, 20])
@pytest.mark.parametrize("damage", DAMAGE)
def test_curves_neither_fork_nor_repeat_after_a_resume(tmp_path, resumed_at, damage):
    def log(start, value, total_steps):
        board = Board(tmp_path, start, preset_settings("CartPole") | {"total_steps": total_steps})
        for step in range(start + 10, total_steps + 1, 10):
            board.scalars(step, {"episode/return": value})
        board.close()

    log(0, 1.0, 30)
    watching = served(tmp_path).multiplexer
    with next(tmp_path.iterdir()).open("ab") as file:
        file.write(DAMAGE[damage])
    log(resumed_at, 2.0, 40)

    steps = [10, 20, 30, 40]
    assert logged(tmp_path, "episode/return") == [(step, 1 if step <= resumed_at else 2) for step in steps]
    assert [point.step for point in watching.Reload().Tensors(".", "episode/return")] == steps
    assert table(tmp_path)[1]["."]["hparams"]["total_steps"] == 40
