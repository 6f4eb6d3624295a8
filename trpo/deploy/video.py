"""Recording an episode as mp4 or GIF."""

import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from trpo.deploy.playing import Agent, play, view_for
from trpo.envs.contract import Envs
from trpo.envs.lockstep import Lockstep
from trpo.envs.source import EnvSource
from trpo.envs.tensors import Tensors
from trpo.errors import TrpoError, import_extra, missing_extra
from trpo.settings.seeding import Stream, derive_seeds, isolated
from trpo.storage.files import replacing

_GIF_FPS = 25
"""Viewers slow a faster GIF down, so frames are skipped instead."""
_GIF_WIDTH = 480
_GIF_FRAMES = 500
"""A GIF is built in memory, so it shows only this many frames."""


@contextmanager
def _headless() -> Iterator[None]:
    """Without a display, steer pygame and MuJoCo to renderers that need none."""
    # Not SDL's dummy driver, which highway-env takes as the sign to draw nothing.
    wanted = {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        wanted["MUJOCO_GL"] = wanted["PYOPENGL_PLATFORM"] = os.environ.get("MUJOCO_GL", "egl")
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _drawing(source: EnvSource) -> EnvSource:
    maker = getattr(source.origin, "entry_point", source.origin)
    takes_mode = not source.is_ready_made and source.config.backend == "gymnasium"
    if callable(maker):
        arguments = inspect.signature(maker).parameters.values()
        takes_mode = any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in arguments)
    return source.for_scoring({"render_mode": "rgb_array"} if takes_mode else {})


def _env_to_draw(envs: Envs, source: EnvSource) -> Any:
    env = envs.envs[0] if isinstance(envs, Lockstep) else envs.envs if isinstance(envs, Tensors) else None
    if env is None or env.render_mode != "rgb_array":
        raise TrpoError(
            f'A video needs a single or tensor env that takes render_mode="rgb_array", which {source.name} is not.'
        )
    if not source.is_ready_made:
        _follow_the_body(env.unwrapped)
    return env


def _follow_the_body(env: Any) -> None:
    """gymnasium's MuJoCo tasks default to a camera that stands still, which a runner leaves within seconds."""
    built_in = env.spec and type(env).__module__.startswith("gymnasium.envs.mujoco")
    if built_in and not any("camera" in name for name in env.spec.kwargs):
        with suppress(KeyError):  # a task that stays in place has no such camera
            env.mujoco_renderer.camera_id = env.model.camera("track").id


def _render(env: Any) -> np.ndarray:
    try:
        drawn = env.render()
    except gymnasium.error.DependencyNotInstalled:
        raise missing_extra("Drawing this env", "video") from None
    except Exception as error:
        if not hasattr(env.unwrapped, "mujoco_renderer"):
            raise
        raise TrpoError(
            f"MuJoCo could not draw ({type(error).__name__}: {error}). Without a display it needs EGL "
            "(Debian: apt install libegl1 libgl1-mesa-dri), or OSMesa and MUJOCO_GL=osmesa."
        ) from None
    frame = np.array(drawn.numpy(force=True) if isinstance(drawn, torch.Tensor) else drawn)
    if frame.ndim == 4:  # one for each env
        frame = frame[0]
    if frame.ndim != 3:
        raise TrpoError("The env's render() must return an image of shape (height, width, 3).")
    if frame.dtype != np.uint8:  # MinAtar's runs from 0 to 1
        frame = (frame * 255 if frame.dtype.kind == "f" and frame.max() <= 1 else frame).astype(np.uint8)
    return frame


@contextmanager
def _mp4(path: Path, fps: float) -> Iterator[Any]:
    import_extra("imageio_ffmpeg", "Writing mp4", "video")
    imageio = import_extra("imageio.v2", "Writing mp4", "video")
    with imageio.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error") as writer:
        yield writer.append_data


@contextmanager
def _gif(path: Path, fps: float) -> Iterator[Any]:
    image = import_extra("PIL.Image", "Writing a GIF", "video")
    stride, seen = max(round(fps / _GIF_FPS), 1), 0
    frames: list[Any] = []

    def add(frame: np.ndarray) -> None:
        nonlocal seen
        if seen % stride == 0 and len(frames) < _GIF_FRAMES:
            picture = image.fromarray(frame)
            picture.thumbnail((_GIF_WIDTH, _GIF_WIDTH))
            frames.append(picture.quantize(method=image.Quantize.FASTOCTREE))
        seen += 1

    yield add
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=1000 * stride / fps, loop=0)


_WRITERS = {".mp4": _mp4, ".gif": _gif}


def record(
    agent: Agent, source: EnvSource, paths: Sequence[Path], seed: int, max_steps: int | None, deterministic: bool
) -> None:
    """Write one episode on a source that is ready for scoring to each of `paths`."""
    for path in paths:
        if path.suffix.lower() not in _WRITERS:
            raise TrpoError(f"A video's name must end in .mp4 or .gif, which {path} does not.")
    with ExitStack() as stack:
        stack.enter_context(_headless())
        stack.enter_context(isolated(seed, Stream.EVALUATION))
        envs = stack.enter_context(_drawing(source).open(1, view=view_for(agent)))
        env = _env_to_draw(envs, source)
        fps = env.metadata.get("render_fps") or 30
        partials = [stack.enter_context(replacing(path)) for path in paths]
        writers = [stack.enter_context(_WRITERS[path.suffix.lower()](path, fps)) for path in partials]

        def draw() -> None:
            frame = _render(env)
            for write in writers:
                write(frame)

        play(agent, envs, derive_seeds(1, seed, Stream.EVALUATION, 0), 1, max_steps, deterministic, watch=draw)
