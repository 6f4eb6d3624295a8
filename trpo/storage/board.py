"""The run's TensorBoard events: curves, a layout for them, a row of the HParams table, and the video.

Events are written directly, not by a SummaryWriter: one record an update is far cheaper than one a
scalar, and without a writer thread a full disk is reported where it happens.
"""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from trpo.config import flatten
from trpo.errors import file_errors

SCORE = "eval/final_return"
_TABLE_METRICS = (SCORE, "episode/return")
_NOT_IN_TABLE = ("progress", "checkpoint_seconds")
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


def _layout() -> Summary.Value:
    categories = [
        layout_pb2.Category(
            title=title,
            chart=[
                layout_pb2.Chart(title=name, multiline={"tag": [f"^{tag}$" for tag in tags]})
                for name, tags in charts.items()
            ],
        )
        for title, charts in _LAYOUT.items()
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


def _table_row(settings: Mapping[str, Any]) -> list[Summary.Value]:
    """TensorBoard takes the columns from any one run, so each run declares them all, with the same types."""
    columns, start = [], plugin_data_pb2.SessionStartInfo()
    for name, value in flatten(settings).items():
        if name in _NOT_IN_TABLE:
            continue
        if type(value) in (int, float) and name not in _NULLABLE:
            start.hparams[name].number_value, kind = value, api_pb2.DATA_TYPE_FLOAT64
        else:
            start.hparams[name].string_value = value if isinstance(value, str) else json.dumps(value)
            kind = api_pb2.DATA_TYPE_STRING
        columns.append(api_pb2.HParamInfo(name=name, type=kind))
    metrics = [api_pb2.MetricInfo(name={"tag": tag}) for tag in _TABLE_METRICS]
    return [
        _hparams(
            metadata.EXPERIMENT_TAG, experiment=api_pb2.Experiment(hparam_infos=columns, metric_infos=metrics)
        ),
        _hparams(metadata.SESSION_START_INFO_TAG, session_start_info=start),
    ]


_NULLABLE = ("env.max_episode_steps", "algo.lr", "policy.final_std", "eval.every", "eval.max_steps")


class Board:
    def __init__(self, folder: Path, steps: int, settings: Mapping[str, Any]) -> None:
        """Tells readers to drop what was logged after `steps`, since the run goes on from there."""
        self._action = f"write TensorBoard events in {folder}"
        # Readers take the files in the order of their names, and clocks differ between machines.
        earlier = [path.name.split(".")[3] for path in folder.glob("events.out.tfevents.*.trpo")]
        stamp = max([int(time.time()), *(int(each) + 1 for each in earlier if each.isdigit())])
        with file_errors(self._action):
            self._file = (folder / f"events.out.tfevents.{stamp}.trpo").open("wb")
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")
        self._write(step=steps + 1 if steps else 0, session_log=SessionLog(status=SessionLog.START))
        self._write(step=steps, summary=Summary(value=[_layout(), *_table_row(settings)]))

    def scalars(self, step: int, metrics: Mapping[str, Any]) -> None:
        numbers = {
            name: value for name, value in metrics.items() if "/" in name and not isinstance(value, str)
        }
        self._write(
            step=step, summary={"value": [{"tag": tag, "simple_value": x} for tag, x in numbers.items()]}
        )

    def gif(self, step: int, data: bytes) -> None:
        width, height = (int.from_bytes(data[start : start + 2], "little") for start in (6, 8))
        image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=data)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag="eval/video", image=image)]))

    def sync(self) -> None:
        with file_errors(self._action):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with file_errors(self._action):
            self._file.close()

    def _write(self, **fields: Any) -> None:
        with file_errors(self._action):
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._file.flush()
