"""PPO's settings in hyperparams/ppo.yml of RL Baselines3 Zoo, and each side's PPO set up with them."""

import math

PPO = {
    "Hopper-v5": {
        "normalize": True,
        "n_envs": 1,
        "n_steps": 512,
        "batch_size": 32,
        "n_epochs": 5,
        "gamma": 0.999,
        "gae_lambda": 0.99,
        "learning_rate": 9.80828e-05,
        "ent_coef": 0.00229519,
        "max_grad_norm": 0.7,
        "vf_coef": 0.835671,
        "policy_kwargs": {"log_std_init": -2, "ortho_init": False, "activation_fn": "ReLU", "net_arch": [256, 256]},
    },
    "LunarLander-v3": {
        "normalize": False,
        "n_envs": 16,
        "n_steps": 1024,
        "batch_size": 64,
        "n_epochs": 4,
        "gamma": 0.999,
        "gae_lambda": 0.98,
        "learning_rate": 3e-4,
        "ent_coef": 0.01,
        "max_grad_norm": 0.5,
        "vf_coef": 0.5,
        "policy_kwargs": {"log_std_init": 0, "ortho_init": True, "activation_fn": "Tanh", "net_arch": [64, 64]},
    },
}
ATARI = {
    "n_envs": 8,
    "n_steps": 128,
    "batch_size": 256,
    "n_epochs": 4,
    "learning_rate": 2.5e-4,
    "clip_range": 0.1,
    "ent_coef": 0.01,
    "vf_coef": 0.5,
}
"""The Zoo lowers the rate and the range to 0 over 10M steps. In runs of a tenth of that they are left as they begin."""


def sb3_atari_ppo(envs: object, settings: dict, seed: int, device: str = "cpu", **more: object) -> object:
    from stable_baselines3 import PPO as Model
    from stable_baselines3.common.logger import Logger

    own = {name: value for name, value in settings.items() if name != "n_envs"}
    model = Model("CnnPolicy", envs, **own, **more, seed=seed, device=device)
    model.set_logger(Logger(None, []))
    return model


def sb3_ppo(env: str, seed: int) -> object:
    import torch
    from stable_baselines3 import PPO as Model
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import VecNormalize

    zoo = dict(PPO[env])
    envs = make_vec_env(env, n_envs=zoo.pop("n_envs"), seed=seed)
    if zoo.pop("normalize"):
        envs = VecNormalize(envs, gamma=zoo["gamma"])
    networks = zoo.pop("policy_kwargs")
    networks = networks | {"activation_fn": getattr(torch.nn, networks["activation_fn"])}
    model = Model("MlpPolicy", envs, **zoo, policy_kwargs=networks, seed=seed, device="cpu")
    model.set_logger(Logger(None, []))
    return model


def trpo_ppo_settings(env: str) -> dict:
    """For a callable that makes the env, since an id would bring its preset.

    The critic has an optimiser of its own, so vf_coef has no counterpart. Readings are always normalised.
    """
    zoo = PPO[env]
    networks = zoo["policy_kwargs"]
    network = {"hidden": networks["net_arch"], "activation": networks["activation_fn"].lower()}
    fit = {"lr": zoo["learning_rate"], "epochs": zoo["n_epochs"], "minibatch": zoo["batch_size"]}
    return {
        "num_envs": zoo["n_envs"],
        "batch_steps": zoo["n_envs"] * zoo["n_steps"],
        "gamma": zoo["gamma"],
        "gae_lambda": zoo["gae_lambda"],
        "past_batches": 0,
        "algo": {"name": "ppo", "entropy_bonus": zoo["ent_coef"], "max_grad_norm": zoo["max_grad_norm"], **fit},
        "policy": network | {"std": math.exp(networks["log_std_init"]), "final_std": None},
        "critic": network | fit | {"gae_lambda": None, "weight_decay": 0},
    }
