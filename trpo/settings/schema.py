"""The type and range of every setting. Their defaults and meanings are in conf/config.yaml."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_type_hints

from trpo.errors import TrpoError, did_you_mean
from trpo.settings.constraints import (
    CLASS,
    CONVOLUTIONS,
    COUNT,
    DEVICE,
    FLAG,
    FUNCTION,
    LIMITS,
    MAPPING,
    METHOD,
    METHODS,
    NOT_NEGATIVE,
    PATH,
    POLICY,
    POSITIVE,
    SHARE,
    TEXT,
    UNIT,
    WRAPPER,
    Constraint,
    list_of,
    number,
    one_of,
    or_null,
    whole,
)
from trpo.settings.plain import holds_reference, restore, store, store_by_name

Group = TypeVar("Group", bound="Settings")

BOOKKEEPING = ("run_dir", "progress", "checkpoint_seconds")
"""They have no bearing on what a run learns or scores."""
_CARRYING_OUT = ("workers", "threads", "device", "learner_memory_mb", "on_update", "eval")


def may_change(name: str) -> bool:
    """Whether a run may go on with another value: the setting says how it is carried out, not what it is."""
    return name.partition(".")[0] in BOOKKEEPING + _CARRYING_OUT


@dataclass(frozen=True)
class Settings:
    references: dict[str, Any] = field(default_factory=dict, kw_only=True, compare=False, repr=False)
    """The stored form of each setting that holds a `${oc.env:...}`. It is no setting itself."""
    unsaid: frozenset[str] = field(default=frozenset(), kw_only=True, compare=False, repr=False)
    """Of a new run's `Config`, the dotted names that came from the defaults or a built-in preset."""
    untuned: frozenset[str] = field(default=frozenset(), kw_only=True, compare=False, repr=False)
    """Those of them that came from conf/config.yaml itself."""

    def names(self) -> list[str]:
        return [each.name for each in fields(self) if each.name not in Settings.__annotations__]


@dataclass(frozen=True)
class EnvConfig(Settings):
    id: Annotated[Any, Constraint("an id or module:name", lambda value: value is not None)]
    kwargs: Annotated[dict[str, Any], MAPPING]
    wrappers: Annotated[Sequence[Any], list_of("names or {name: ..., argument: ...} mappings", WRAPPER)]
    max_episode_steps: Annotated[int | None, or_null(COUNT)]
    info_keys: Annotated[Sequence[str], list_of("names", TEXT)]
    backend: Annotated[str, one_of("gymnasium", "envpool", "mjlab")]


@dataclass(frozen=True)
class AlgoConfig(Settings):
    name: Annotated[Any, METHOD]
    max_kl: Annotated[float, POSITIVE]
    final_kl_fraction: Annotated[float, UNIT]
    cg_iters: Annotated[int, COUNT]
    cg_damping: Annotated[float, NOT_NEGATIVE]
    fisher_fraction: Annotated[float, SHARE]
    backtracks: Annotated[int, whole(0)]
    backtrack_ratio: Annotated[float, number("a number between 0 and 1", lambda x: 0 < x < 1)]
    entropy_bonus: Annotated[float, NOT_NEGATIVE]
    lr: Annotated[float | None, or_null(POSITIVE)]
    momentum: Annotated[float, number("a number of at least 0 and below 1", lambda x: 0 <= x < 1)]
    clip: Annotated[float, POSITIVE]
    epochs: Annotated[int, COUNT]
    minibatch: Annotated[int, COUNT]
    max_grad_norm: Annotated[float, POSITIVE]
    kwargs: Annotated[dict[str, Any], MAPPING]

    def __post_init__(self) -> None:
        if self.lr is None and self.name in METHODS and self.name not in ("trpo", "npg"):
            raise TrpoError(f"{self.name} needs algo.lr. Choosing it with algo={self.name} sets a default.")


@dataclass(frozen=True)
class NetworkConfig(Settings):
    observations: Annotated[Sequence[str] | None, or_null(list_of("keys, such as [state]", TEXT))]
    hidden: Annotated[Sequence[int], list_of("widths, such as [64, 64]", COUNT)]
    activation: Annotated[str, one_of("tanh", "relu", "silu", "elu")]
    convolutions: Annotated[Sequence[Sequence[int]] | None, or_null(CONVOLUTIONS)]
    pad_images: Annotated[bool, FLAG]
    network: Annotated[str | type | None, or_null(CLASS)]
    kwargs: Annotated[dict[str, Any], MAPPING]


@dataclass(frozen=True)
class PolicyConfig(NetworkConfig):
    std: Annotated[float, POSITIVE]
    final_std: Annotated[float | None, or_null(POSITIVE)]
    action_scale: Annotated[float | None, or_null(POSITIVE)]
    memory: Annotated[int, whole(0)]
    previous_action: Annotated[bool, FLAG]


@dataclass(frozen=True)
class CriticConfig(NetworkConfig):
    gae_lambda: Annotated[float | None, or_null(UNIT)]
    lr: Annotated[float, POSITIVE]
    weight_decay: Annotated[float, NOT_NEGATIVE]
    epochs: Annotated[int, COUNT]
    minibatch: Annotated[int, COUNT]


@dataclass(frozen=True)
class EvalConfig(Settings):
    episodes: Annotated[int, whole(0)]
    every: Annotated[int | None, or_null(COUNT)]
    max_steps: Annotated[int | None, or_null(COUNT)]
    deterministic: Annotated[bool, FLAG]
    env_kwargs: Annotated[dict[str, Any], MAPPING]
    video: Annotated[bool, FLAG]


@dataclass(frozen=True)
class Config(Settings):
    seed: Annotated[int, whole(0)]
    total_steps: Annotated[int, COUNT]
    batch_steps: Annotated[int, whole(2)]
    num_envs: Annotated[int, COUNT]
    gamma: Annotated[float, UNIT]
    gae_lambda: Annotated[float, UNIT]
    limits: Annotated[dict[str, float], LIMITS]
    sequence_steps: Annotated[int, COUNT]
    past_batches: Annotated[int, whole(0)]
    noise_hold: Annotated[float | None, or_null(number("a number of at least 1", lambda x: x >= 1))]
    adapt_noise: Annotated[bool, FLAG]
    stagger: Annotated[bool, FLAG]
    normaliser_steps: Annotated[int | None, or_null(COUNT)]
    normaliser_min_std: Annotated[float, NOT_NEGATIVE]
    workers: Annotated[int, COUNT]
    threads: Annotated[int, COUNT]
    device: Annotated[str, DEVICE]
    learner_memory_mb: Annotated[int, COUNT]
    run_dir: Annotated[str | None, or_null(PATH)]
    like: Annotated[str | None, or_null(PATH)]
    init_from: Annotated[Any, or_null(POLICY)]
    on_update: Annotated[Any, or_null(FUNCTION)]
    checkpoint_seconds: Annotated[float, NOT_NEGATIVE]
    progress: Annotated[bool, FLAG]
    env: EnvConfig
    algo: AlgoConfig
    policy: PolicyConfig
    critic: CriticConfig
    eval: EvalConfig

    def __post_init__(self) -> None:
        if self.workers > self.num_envs:
            raise TrpoError(f"workers={self.workers} is more than num_envs={self.num_envs}: each needs an env.")


@cache
def hints_of(group: type) -> dict[str, Any]:
    """For each name in a group, the class of an inner group or the annotated type of a setting."""
    hints = get_type_hints(group, include_extras=True)
    return {name: hint for name, hint in hints.items() if name not in Settings.__annotations__}


def setting_names(group: type = Config, prefix: str = "") -> list[str]:
    """Every dotted name, those of the groups included."""
    names = []
    for name, hint in hints_of(group).items():
        names.append(prefix + name)
        if isinstance(hint, type):
            names += setting_names(hint, f"{prefix}{name}.")
    return names


def unknown_setting(name: str) -> TrpoError:
    known = setting_names()
    if name in known:
        group, _, inner = name.partition(".")
        return TrpoError(f'In Python, write {name} as {group}={{"{inner}": ...}}.')
    same_ending = [other for other in known if other.endswith(f".{name}")]
    hint = f" Did you mean {' or '.join(same_ending)}?" if same_ending else did_you_mean(name, known)
    return TrpoError(f"There is no setting {name}.{hint}")


def parse(
    group: type[Group],
    settings: Any,
    prefix: str = "",
    read: Callable[[str, Any], Any] = lambda name, value: restore(value),
) -> Group:
    """Check a nested mapping against a group of settings, and build it. `read` restores a setting's stored form."""
    if not isinstance(settings, Mapping):
        raise TrpoError(f"{prefix[:-1]} is a group of settings, not {settings!r}.")
    hints = hints_of(cast(type, group))
    for name in settings:
        if name not in hints:
            raise unknown_setting(f"{prefix}{name}")
    values: dict[str, Any] = {}
    references = {}
    for name, hint in hints.items():
        if name not in settings:
            raise TrpoError(f"The setting {prefix}{name} is missing.")
        value = settings[name]
        if isinstance(hint, type):
            values[name] = parse(hint, value, f"{prefix}{name}.", read)
            continue
        values[name] = hint.__metadata__[0].check(prefix + name, read(prefix + name, value), written=value)
        if holds_reference(value) and not isinstance(values[name], int | float) and name != "limits":
            references[name] = value
    return group(**values, references=references)


def to_plain(value: Any, keeps_references: bool = False) -> Any:
    """Settings as data that YAML can hold, and that `parse` reads back."""
    if isinstance(value, Settings):
        return {
            name: to_plain(value.references.get(name, getattr(value, name)), name in value.references)
            for name in value.names()
        }
    if isinstance(value, list | tuple):
        return [_list_item(item, keeps_references) for item in value]
    return (store if isinstance(value, Mapping) else store_by_name)(value, keeps_references)


def _list_item(item: Any, keeps_references: bool) -> Any:
    """A wrapper with arguments is named as one without is."""
    plain = to_plain(item, keeps_references)
    return plain | {"name": store_by_name(item["name"], keeps_references)} if isinstance(item, Mapping) else plain
