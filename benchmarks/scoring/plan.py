"""Which runs each table needs, and the published scores that they stand beside."""

from typing import NamedTuple

OURS, PEER = "trpo", "sb3-contrib"
OUR_PPO, PEER_PPO, PEER_MEMORY = "trpo-ppo", "sb3-ppo", "recurrent-ppo"
OUR_LIMITS = "trpo-limits"
PEER_MINATAR = "sb3-ppo-minatar"
OUR_SUITE, PEER_SUITE, RANDOM = "trpo-suite", "sb3-ppo-suite", "random"
PRESET_SEEDS, COMPARED_SEEDS = range(5), range(3)


class Run(NamedTuple):
    side: str
    env: str
    steps: int
    tuned: bool
    """With the side's settings for this task, rather than its defaults."""
    seed: int
    every: int | None = None
    """Steps between the points of its learning curve, if it needs one."""

    def __str__(self) -> str:
        return f"{self.side} {self.env} {'tuned' if self.tuned else 'defaults'} seed={self.seed}"


class Goal(NamedTuple):
    steps: int
    published: float | None


GOALS = {
    "HalfCheetah-v5": Goal(1_000_000, 4471),
    "Hopper-v5": Goal(1_000_000, 3372),
    "Walker2d-v5": Goal(1_000_000, 4502),
    "Ant-v5": Goal(1_000_000, 3554),
    "Swimmer-v5": Goal(1_000_000, 359),
    "Humanoid-v5": Goal(1_000_000, 1030),
    "Acrobot-v1": Goal(100_000, -83),
    "MountainCar-v0": Goal(100_000, -107),
    "Pendulum-v1": Goal(100_000, -175),
    "MountainCarContinuous-v0": Goal(50_000, 92.5),
    "LunarLander-v3": Goal(200_000, 133),
    "LunarLanderContinuous-v3": Goal(200_000, 262),
    "BipedalWalker-v3": Goal(1_000_000, 182),
    "CartPole-v1": Goal(28_000, None),
    "Taxi-v4": Goal(200_000, None),
}
RACED = list(GOALS)[:6]
RACE_EVERY = 50_000
UNTUNED_STEPS = {
    "FrozenLake-v1": 50_000,
    "Acrobot-v1": 100_000,
    "LunarLander-v3": 100_000,
    "Reacher-v5": 100_000,
    "Pusher-v5": 100_000,
    "InvertedDoublePendulum-v5": 100_000,
}
UNTUNED_POINTS = 10
SUITE_TUNED = [
    "CartpoleSwingup-v1",
    "CheetahRun-v1",
    "PointMaze_UMaze-v3",
    "Pusher-v5",
    "Game2048-v1",
    "MiniGrid-DoorKey-6x6-v0",
]
SUITE_UNSEEN = [
    "ReacherEasy-v1",
    "FetchReachDense-v4",
    "MetaWorld/Reach-v3",
    "HighwayFast-v0",
    "Knapsack-v1",
    "AdroitHandPen-v1",
]
"""No default was chosen on these."""
SUITE = SUITE_TUNED + SUITE_UNSEEN
SUITE_SIDES = (RANDOM, PEER_SUITE, OUR_SUITE)
SUITE_STEPS, SUITE_EVERY, SUITE_EPISODES = 200_000, 20_000, 32
PPO_STEPS = {"Hopper-v5": 1_000_000, "LunarLander-v3": 1_000_000}
MEMORY_WIDTH = 64
MEMORY_STEPS = {
    "popgym:popgym-RepeatFirstEasy-v0": 150_000,
    "popgym:popgym-PositionOnlyCartPoleEasy-v0": 150_000,
    "scoring.hidden:PendulumNoVelocity-v1": 100_000,
    "popgym:popgym-RepeatPreviousEasy-v0": 500_000,
    "popgym:popgym-NoisyPositionOnlyCartPoleEasy-v0": 500_000,
    "popgym:popgym-RepeatFirstMedium-v0": 1_000_000,
}
MEMORY_RACED = list(MEMORY_STEPS)[:3]
MEMORY_EVERY = 10_000
MEMORY_PEER_SEEDS = range(1)
SPEED_LIMITS = {"HalfCheetah-v4": 3.2096, "Hopper-v4": 0.7402, "Walker2d-v4": 2.3415, "Ant-v4": 2.6222}
COST_LIMIT = 25
PUBLISHED_CPO = {"HalfCheetah-v4": (2786, 5), "Hopper-v4": (1714, 13), "Walker2d-v4": (2075, 22), "Ant-v4": (3099, 14)}
MINATAR = ["MinAtar/Breakout-v1", "MinAtar/Asterix-v1"]
MINATAR_SEEDS = range(2)
MINATAR_STEPS, MINATAR_EVERY, MINATAR_EPISODES = 1_000_000, 100_000, 100
_EPISODES = {"Taxi-v4": 200, "FrozenLake-v1": 200}
"""Where luck decides most of an episode's return."""


def episodes(run: Run, final: bool) -> int:
    if run.env in MINATAR:
        return MINATAR_EPISODES
    return 5 if run.tuned and not final else _EPISODES.get(run.env, 20)


def preset_runs(env: str) -> list[Run]:
    """The first of them also serve in the race."""
    raced = COMPARED_SEEDS if env in RACED else []
    return [
        Run(OURS, env, GOALS[env].steps, True, seed, RACE_EVERY if seed in raced else None) for seed in PRESET_SEEDS
    ]


def race_runs(env: str, side: str) -> list[Run]:
    return [Run(side, env, GOALS[env].steps, True, seed, RACE_EVERY) for seed in COMPARED_SEEDS]


def untuned_runs(env: str, side: str) -> list[Run]:
    steps = UNTUNED_STEPS[env]
    return [Run(side, env, steps, False, seed, steps // UNTUNED_POINTS) for seed in COMPARED_SEEDS]


def suite_runs(env: str, side: str) -> list[Run]:
    every = SUITE_EVERY if side == OUR_SUITE else None
    return [Run(side, env, SUITE_STEPS, False, seed, every) for seed in COMPARED_SEEDS]


def ppo_runs(env: str, side: str) -> list[Run]:
    return [Run(side, env, PPO_STEPS[env], True, seed) for seed in COMPARED_SEEDS]


def memory_runs(env: str, side: str) -> list[Run]:
    seeds, every = PRESET_SEEDS if side == OURS else MEMORY_PEER_SEEDS, MEMORY_EVERY if env in MEMORY_RACED else None
    return [Run(side, env, MEMORY_STEPS[env], side != OURS, seed, every) for seed in seeds]


def limited_runs(env: str) -> list[Run]:
    return [Run(OUR_LIMITS, env, 1_000_000, True, seed) for seed in PRESET_SEEDS]


def minatar_runs(env: str, side: str) -> list[Run]:
    every = MINATAR_EVERY if side == OURS else None
    return [Run(side, env, MINATAR_STEPS, True, seed, every) for seed in MINATAR_SEEDS]


SECTIONS = {
    "presets": [run for env in GOALS for run in preset_runs(env)],
    "race": [run for env in RACED for side in (PEER, OURS) for run in race_runs(env, side)],
    "defaults": [run for env in UNTUNED_STEPS for side in (PEER, OURS) for run in untuned_runs(env, side)],
    "suite": [run for env in SUITE for side in SUITE_SIDES for run in suite_runs(env, side)],
    "ppo": [run for env in PPO_STEPS for side in (PEER_PPO, OUR_PPO) for run in ppo_runs(env, side)],
    "limits": [run for env in SPEED_LIMITS for run in limited_runs(env)],
    "minatar": [run for env in MINATAR for side in (PEER_MINATAR, OURS) for run in minatar_runs(env, side)],
    "memory": [
        *(run for env in MEMORY_STEPS for run in memory_runs(env, OURS)),
        *(run for env in MEMORY_RACED for run in memory_runs(env, PEER_MEMORY)),
    ],
}
