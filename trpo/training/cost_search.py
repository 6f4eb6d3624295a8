"""Seeing that the env reports each cost that has a limit, before anything is learned or saved."""

from trpo.envs.contract import Envs
from trpo.errors import TrpoError
from trpo.experience.rollout import Collector
from trpo.models.policy import Policy
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, derive_seeds, isolated
from trpo.team.ranks import Team

_BATCHES = 10
"""Played before a cost counts as absent, since an env may mention one only when it arises."""


def refuse_absent_costs(policy: Policy, envs: Envs, config: Config, team: Team) -> None:
    """Takes one step where every step reports the costs. The envs need a reset afterwards."""
    with isolated(config.seed, Stream.ENVS, team.rank, threads=config.threads):
        envs.reset(derive_seeds(envs.count, config.seed, Stream.ENVS, 0, team.rank))
        own_steps = _play_until_reported(policy, envs, team.share_of(config.batch_steps))
    steps, reported = zip(*team.gather((own_steps, envs.reported_keys)), strict=True)
    envs.reported_keys = set().union(*reported)
    if team.rank == 0 and (absent := envs.absent_costs()):
        raise TrpoError(
            f"In {sum(steps):,} steps, {absent} If that cost is only rare, have the env report 0 in the other steps."
        )


def _play_until_reported(policy: Policy, envs: Envs, batch_steps: int) -> int:
    collector, steps, episodes = Collector(policy, envs), 0, 0
    while envs.absent_costs():
        has_seen_endings = episodes >= envs.count or steps >= envs.step_cap(None) * envs.count
        if has_seen_endings and steps >= _BATCHES * batch_steps:
            break
        rollout = collector.collect(batch_steps if steps else 1)
        steps += int(rollout.valid.sum())
        episodes += int((rollout.terminated | rollout.truncated).sum())
    return steps
