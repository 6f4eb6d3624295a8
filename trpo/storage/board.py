"""The run's TensorBoard events: curves, a layout for them, a row of the HParams table, and the video.

Events are written directly, not by a SummaryWriter: one record an update is far cheaper than one a
scalar, and without a writer thread a full disk is reported where it happens.
"""

import io
import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from trpo.errors import file_errors
from trpo.settings.plain import flatten
from trpo.settings.schema import BOOKKEEPING, Config, hints_of
from trpo.storage.files import AppendOnly, write_bytes

SCORE, FINAL_COST = "eval/final_return", "eval/final_cost/"
_TABLE_METRICS = (SCORE, "episode/return")
_FIRST_COLUMNS = ("env.id", "algo.name", "algo.max_kl", "batch_steps", "seed")
"""Declared to differ between runs, since the table opens with five such. The others can be ticked."""
_TYPES = {
    bool: api_pb2.DATA_TYPE_BOOL,
    **dict.fromkeys((int, float, int | None, float | None), api_pb2.DATA_TYPE_FLOAT64),
}
_HEAD, _TAIL = 12, 4
"""Bytes around an event: its length in 8 and a checksum before it, and a checksum after it."""
_LAYOUT = {
    "Trust region": {
        "KL and its bound": ["update/kl", "update/max_kl"],
        "Expected and actual gain": ["update/expected_gain", "update/gain"],
        "Backtracks and acceptance": ["update/backtracks", "update/accepted"],
        "CG residual": ["update/cg_residual"],
        "KL from the normaliser": ["update/normaliser_kl"],
    },
    "Learning": {
        "Return": ["episode/return", "eval/return"],
        "Entropy": ["policy/entropy"],
        "Explained variance": ["critic/explained_variance"],
    },
    "Time": {"Seconds an update": ["time/collect", "time/policy", "time/critic"]},
}
_COST_CURVES = ("cost_limit/", "cost/", "cost_estimate/", "eval/cost/")


def _layout(costs: Iterable[str]) -> Summary.Value:
    limits = {f"{key} and its limit": [prefix + key for prefix in _COST_CURVES] for key in costs}
    categories = [
        layout_pb2.Category(
            title=title,
            chart=[
                layout_pb2.Chart(title=name, multiline={"tag": [f"^{re.escape(tag)}$" for tag in tags]})
                for name, tags in charts.items()
            ],
        )
        for title, charts in ({"Limits": limits} | _LAYOUT).items()
        if charts
    ]
    return Summary.Value(
        tag="custom_scalars__config__",
        metadata=SummaryMetadata(plugin_data={"plugin_name": "custom_scalars"}),
        tensor={
            "dtype": "DT_STRING",
            "string_val": [layout_pb2.Layout(category=categories).SerializeToString()],
        },
    )


def _hparams(tag: str, **content: Any) -> Summary.Value:
    return Summary.Value(
        tag=tag, metadata=metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content))
    )


def _column_types(group: type = Config, prefix: str = "") -> dict[str, int]:
    columns: dict[str, int] = {}
    for name, hint in hints_of(group).items():
        if isinstance(hint, type):
            columns |= _column_types(hint, f"{prefix}{name}.")
        else:
            columns[prefix + name] = _TYPES.get(hint.__origin__, api_pb2.DATA_TYPE_STRING)
    return columns


def _table_row(settings: Mapping[str, Any]) -> list[Summary.Value]:
    """TensorBoard takes the columns from any one run, so each run declares them all, with the same types."""
    limits = settings["limits"]
    values = flatten(settings) | {"limits": limits}
    numbers = {f"limits.{key}": api_pb2.DATA_TYPE_FLOAT64 for key in limits}  # these alone differ between runs
    columns, row = [], plugin_data_pb2.SessionStartInfo()
    for name, kind in (_column_types() | numbers).items():
        if name in BOOKKEEPING:
            continue
        value, cell = values[name], row.hparams[name]
        if kind == api_pb2.DATA_TYPE_FLOAT64:
            cell.number_value = math.nan if value is None else value  # shown as an empty cell
        elif kind == api_pb2.DATA_TYPE_BOOL:
            cell.bool_value = value
        else:
            cell.string_value = value if isinstance(value, str) else _as_text(value)
        columns.append(api_pb2.HParamInfo(name=name, type=kind, differs=name in _FIRST_COLUMNS))
    metrics = [
        api_pb2.MetricInfo(name={"tag": tag}) for tag in (*_TABLE_METRICS, *(FINAL_COST + key for key in limits))
    ]
    experiment = api_pb2.Experiment(hparam_infos=columns, metric_infos=metrics)
    return [
        _hparams(metadata.EXPERIMENT_TAG, experiment=experiment),
        _hparams(metadata.SESSION_START_INFO_TAG, session_start_info=row),
    ]


def _as_text(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf, allow_unicode=True).strip()[1:-1]


def _record(**fields: Any) -> bytes:
    stream = io.BytesIO()
    RecordWriter(stream).write(Event(wall_time=time.time(), **fields).SerializeToString())
    return stream.getvalue()


def _records_until(path: Path, steps: int) -> Iterator[bytes]:
    """What was logged in steps 1 to `steps`, up to any damage. TensorBoard's own reader is slow at checksums."""
    data, start = path.read_bytes(), 0
    with suppress(DecodeError):
        while (end := start + _HEAD + int.from_bytes(data[start : start + 8], "little") + _TAIL) <= len(data):
            if 0 < Event.FromString(data[start + _HEAD : end - _TAIL]).step <= steps:
                yield data[start:end]
            start = end


class Board(AppendOnly):
    def __init__(self, folder: Path, steps: int, settings: Mapping[str, Any]) -> None:
        """Goes on from `steps` in a new file, which takes over the curves up to there and empties the old.

        Adding a second file would leave readers with the abandoned steps and the first total_steps.
        """
        earlier = sorted(folder.glob("events.out.tfevents.[0-9]*.trpo"))
        # A running TensorBoard moves on only to a later name, and clocks differ between machines.
        stamp = max([int(time.time()), *(int(path.name.split(".")[3]) + 1 for path in earlier)])
        path = folder / f"events.out.tfevents.{stamp}.trpo"
        opening = [
            _record(file_version="brain.Event:2"),
            _record(session_log=SessionLog(status=SessionLog.START)),  # it then forgets the old file
            _record(summary=Summary(value=[_layout(settings["limits"]), *_table_row(settings)])),
        ]
        with file_errors(f"write {path}"):
            kept = _records_until(earlier[-1], steps) if earlier else ()
            write_bytes(path, b"".join([*opening, *kept]))
            for replaced in earlier:
                os.truncate(replaced, 0)  # a running TensorBoard would wait for a deleted file for ever
        super().__init__(path)

    def scalars(self, step: int, metrics: Mapping[str, Any]) -> None:
        numbers = {
            name: value
            for name, value in metrics.items()
            if name not in ("step", "seconds") and not isinstance(value, str)
        }
        self._write(step=step, summary={"value": [{"tag": tag, "simple_value": x} for tag, x in numbers.items()]})

    def gif(self, step: int, data: bytes) -> None:
        width, height = (int.from_bytes(data[start : start + 2], "little") for start in (6, 8))
        image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=data)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag="eval/video", image=image)]))

    def _write(self, **fields: Any) -> None:
        self.append(_record(**fields))
