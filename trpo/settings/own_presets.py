"""A user's folder of presets: reading its files for Hydra, and seeing that none is passed over in silence."""

import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from trpo.errors import TrpoError
from trpo.settings.hydra_text import hydra_text

OWN = "<from a preset of the user's>"
INHERITED = "presets that they build on"
_MOST_BYTES = 1 << 18
_MOST_VALUES = 20_000


class OwnPresets(FileConfigSource):
    """Its presets need no `# @package _global_`.

    Hydra misses that line after a comment, a `---` or a byte order mark, and then misplaces the settings.
    """

    @staticmethod
    def scheme() -> str:
        return "trpo-presets"

    @classmethod
    def search_override(cls, config_dir: str) -> str:
        """The override that adds the folder to those that Hydra searches."""
        if not os.path.isdir(config_dir):
            raise TrpoError(f"The folder of presets {config_dir} does not exist.")
        return f"hydra.searchpath=[{hydra_text(f'{cls.scheme()}://{os.path.abspath(config_dir)}')}]"

    def load_config(self, config_path: str) -> ConfigResult:
        _check_file(Path(self.path, self._normalize_file_name(config_path)))
        loaded = super().load_config(config_path)
        if config_path.startswith(("env/", "algo/")) and loaded.header["package"] is None:
            loaded.header["package"] = "_global_"
        return loaded


class MarkedPresets(OwnPresets):
    """With OWN for every value. Composing with these shows which settings the user's files decide.

    Under INHERITED is the group of each name in their defaults lists.
    """

    @staticmethod
    def scheme() -> str:
        return "trpo-marked-presets"

    def load_config(self, config_path: str) -> ConfigResult:
        def marked(value: Any) -> Any:
            return {key: marked(item) for key, item in value.items()} if isinstance(value, dict) else OWN

        loaded = super().load_config(config_path)
        written: Any = OmegaConf.to_container(loaded.config)
        loaded.config = DictConfig(
            {key: value if key in ("defaults", "hydra") else marked(value) for key, value in written.items()}
            | {INHERITED: {str(name): config_path.partition("/")[0] for name in written.get("defaults") or ()}}
        )
        return loaded


SourcesRegistry.instance().register(OwnPresets)
SourcesRegistry.instance().register(MarkedPresets)


def _check_file(path: Path) -> None:
    """Before OmegaConf copies out every alias, of which nine nested lines can make a billion."""
    if path.stat().st_size > _MOST_BYTES:
        raise TrpoError(f"{path} is larger than {_MOST_BYTES >> 10} KiB. Keep data in a file that the env reads.")
    with path.open(encoding="utf-8") as file:
        root = yaml.compose(file, yaml.SafeLoader)
    if not path.stat().st_size or not isinstance(root, yaml.MappingNode | None):
        raise TrpoError(f"{path} must hold settings, as lines of `name: value`.")
    if root is not None and _count_values(root, {}) > _MOST_VALUES:
        raise TrpoError(f"{path} holds more than {_MOST_VALUES:,} values once its aliases are written out.")


def _count_values(node: yaml.Node, counts: dict[yaml.Node, float]) -> float:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if node not in counts:
        counts[node] = math.inf  # if it is met again inside itself
        inner = node.value if isinstance(node, yaml.SequenceNode) else [value for _, value in node.value]
        counts[node] = 1 + sum(_count_values(each, counts) for each in inner)
    return counts[node]


def check_found(config_dir: str, group: str, names: Iterable[str], built_in: Iterable[str]) -> bool:
    """Whether the folder has a preset of one of these names. Refuses a file that Hydra would pass over."""
    folder, found = Path(config_dir), False
    nearby = [path for pattern in ("*", "*/*", f"{group}/*/*") for path in folder.glob(pattern) if path.is_file()]
    for name in names:
        wanted = Path(group, f"{name}.yaml")
        if folder / wanted in nearby:  # exists() would ignore the letter case on some systems
            if name in built_in:
                raise TrpoError(
                    f"{folder / wanted} has the name of a built-in preset. "
                    f"Rename it, and build on that with defaults: [{name}]"
                )
            found = True
            continue
        alike = {f"{name}{ending}".casefold() for ending in (".yaml", ".yml", ".yaml.txt", ".json")}
        for path in nearby:
            if path.name.casefold() in alike:
                raise TrpoError(f"{path} would not be read: {group}={name} looks for {folder / wanted}. Rename it.")
    return found


def say_unused(config_dir: str, env_is_named: bool) -> None:
    """For a folder that gives the run nothing."""
    names = ", ".join(sorted(path.stem for path in Path(config_dir).glob("env/*.yaml"))) or "none"
    message = f"No preset in {config_dir} applies. Those in {Path(config_dir, 'env')} are: {names}."
    if Path(config_dir, "config.yaml").is_file():
        message += f" Its config.yaml is not read. If it is a run's, like={config_dir} takes its settings."
    if not env_is_named:
        raise TrpoError(message)
    logging.getLogger("trpo").warning("Warning: %s", message)
