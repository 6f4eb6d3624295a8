"""What a limit costs. Two runs take turns at an update, so that a slow spell of the machine falls on both."""

from contextlib import closing

from trpo import iterate


def throughput(env: str, updates: int) -> dict[str, float]:
    """Seconds per env step after a first update. The limit is out of reach, so every update solves for the cost."""
    with closing(iterate(env, limits={"x_velocity": -1e9})) as limited, closing(iterate(env)) as plain:
        turns = [(next(limited).metrics, next(plain).metrics) for _ in range(updates + 1)]
    return {
        name: (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
        for name, first, last in zip(("seconds", "plain_seconds"), turns[0], turns[-1], strict=True)
    }
