"""The pretrained policies, which are those of the presets' first seed."""

import trpo
from scoring.plan import GOALS, OURS, Run
from trpo.models.policy import Policy
from trpo.storage.files import load_contents
from trpo.storage.pretrained import FOLDER


def is_shipped(run: Run) -> bool:
    return run.side == OURS and run.tuned and run.env in GOALS and run.seed == 0


def ship(env: str, policy: Policy) -> None:
    """With the score that `trpo.evaluate` gives it."""
    policy.save(FOLDER / f"{env}.pt", score=trpo.evaluate(policy, env).mean)


def recorded_score(env: str) -> float:
    return load_contents(FOLDER / f"{env}.pt")["score"]
