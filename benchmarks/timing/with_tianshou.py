"""The work, done by Tianshou."""

from collections.abc import Iterator
from contextlib import closing
from time import perf_counter

import gymnasium as gym
import numpy as np
import torch
from numba.extending import is_jitted
from tianshou.algorithm import TRPO, algorithm_base
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy, ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.data.buffer import manager
from tianshou.env import DummyVectorEnv, SubprocVectorEnv, VectorEnvNormObs
from tianshou.utils.net.common import ModuleWithVectorOutput, Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn
from torch.distributions import Independent, Normal

from timing import cnn
from timing.work import Lap, Work

# Every process would otherwise compile these again, which takes longer than most measurements.
for compiled in filter(is_jitted, [*vars(algorithm_base).values(), *vars(manager).values()]):
    compiled.enable_caching()


class ImageTrunk(ModuleWithVectorOutput):
    """Convolutions, then the hidden layers."""

    def __init__(self, hidden: Net) -> None:
        super().__init__(hidden.get_output_dim())
        self.convolutions, self.hidden = cnn.convolutions(), hidden

    def forward(self, images: np.ndarray, state: None = None) -> tuple:
        return self.hidden(self.convolutions(torch.as_tensor(images).permute(0, 3, 1, 2) / 255), state)


def build(work: Work, env: gym.Env) -> TRPO:
    def trunk() -> ModuleWithVectorOutput:
        inputs = cnn.FEATURES if work.has_images else env.observation_space.shape
        hidden = Net(state_shape=inputs, hidden_sizes=work.hidden, activation=nn.Tanh)
        return ImageTrunk(hidden) if work.has_images else hidden

    actions = env.action_space
    if isinstance(actions, gym.spaces.Discrete):
        actor = DiscreteActor(preprocess_net=trunk(), action_shape=actions.n, softmax_output=False)
        policy = DiscreteActorPolicy(actor=actor, action_space=actions)
    else:
        actor = ContinuousActorProbabilistic(preprocess_net=trunk(), action_shape=actions.shape, unbounded=True)
        policy = ProbabilisticActorPolicy(
            actor=actor, dist_fn=lambda outputs: Independent(Normal(*outputs), 1), action_space=actions
        )
    # Start as the other sides do, with orthogonal layers and a head near zero.
    *layers, head = (module for module in actor.modules() if isinstance(module, nn.Linear))
    for layer in (*layers, head):
        nn.init.orthogonal_(layer.weight, 0.01 if layer is head else 2**0.5)
        nn.init.zeros_(layer.bias)
    return TRPO(
        policy=policy,
        critic=DiscreteCritic(preprocess_net=trunk()),  # A plain V(s), whatever the actions.
        optim=AdamOptimizerFactory(lr=work.critic_lr),
        # Its critic sees the batch that the policy steps on, whole: as many passes, in fewer Adam steps.
        optim_critic_iters=work.critic_epochs,
        max_kl=work.max_kl,
        gamma=work.gamma,
        gae_lambda=work.gae_lambda,
        return_scaling=True,
        max_batchsize=2048,  # Rows per forward pass without gradients. Faster than its default of 256.
    )


def laps(work: Work, threads: int = 1, envs: str = "in-process") -> Iterator[Lap]:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    algorithm = build(work, work.make_env())
    makers = [work.make_env] * work.num_envs
    vector_env = SubprocVectorEnv(makers, context="fork") if envs == "subprocess" else DummyVectorEnv(makers)
    with closing(vector_env), policy_within_training_step(algorithm.policy):
        vector_env.seed(0)
        observed = vector_env if work.has_images else VectorEnvNormObs(vector_env)
        collector = Collector(algorithm, observed, VectorReplayBuffer(work.batch, work.num_envs))
        collector.reset()
        # The loop of its OnPolicyTrainer, less the logging.
        while True:
            collector.collect(n_step=work.batch)
            start = perf_counter()
            algorithm.update(collector.buffer, batch_size=None, repeat=1)
            collector.reset_buffer(keep_statistics=True)
            yield Lap(collector.collect_step, perf_counter() - start)
