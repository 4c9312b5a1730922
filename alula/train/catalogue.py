"""Each learner, the options that it honours, and the metrics that it promises. This imports no torch."""

from dataclasses import dataclass

CUSTOM = "custom"  # stands for any `learner=MODULE:CLASS`

# Those under `network` are shared; the rest lie in each learner's own section.
OPTIONS = {
    "network.normalise_observations": "Scale the networks' inputs by their running mean and spread",
    "network.quantiles": "More than one makes the critic distributional",
    "network.shared_trunk": "The actor and the critic are two heads on one network",
    "network.memory": "The width of a GRU in the actor",
    "normalise_rewards": "Scale rewards by the spread of their discounted sum",
    "normalise_values": "The critic predicts returns in units of their spread",
    "value_clip": "How far an update may move a value",
}

EPISODE_METRICS = (  # in each iteration in which a whole episode ended
    "train/episodes",
    "train/success",
    "train/failure",
    "train/final_error_m",
    "train/episode_length",
    "train/episode_return",
    "reward/<term>/episodic_return_mean",
)
CHECKPOINT_METRICS = ("validation/success", "validation/final_error_m", "validation/<measure>")
CURRICULUM_METRICS = ("curriculum/level",)

_RATE = "train/learning_rate"
_PPO = ("train/loss/policy", "train/loss/value", "train/entropy", "train/approx_kl", "train/clip_fraction", _RATE)
_TD3 = ("train/actor_loss", "train/critic_loss", "train/q_value", _RATE)
_NETWORK = tuple(key for key in OPTIONS if key.startswith("network."))
_INPUTS = "network.normalise_observations"


@dataclass(frozen=True)
class Entry:
    description: str
    options: tuple[str, ...]
    metrics: tuple[str, ...]  # in every iteration
    library: str = ""  # the module that it needs
    extra: str = ""  # that installs it


def _own(section: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names)


def _off_policy(section: str) -> tuple[str, ...]:
    return _INPUTS, "network.quantiles", *_own(section, "normalise_rewards", "normalise_values")


_ALL = (*_NETWORK, *_own("ppo", "normalise_rewards", "normalise_values", "value_clip"))
LEARNERS = {
    "bptt": Entry("Back-propagation through the simulator, then PPO in Genesis", _ALL, ("train/gradient_norm", _RATE)),
    "ppo": Entry("Proximal policy optimisation", _ALL, _PPO),
    "sac": Entry("Soft actor-critic", _off_policy("sac"), (*_TD3, "train/entropy", "train/alpha")),
    "td3": Entry("Twin delayed deterministic policy gradient", _off_policy("td3"), _TD3),
    "rsl_rl": Entry("rsl_rl's PPO", (_INPUTS, "rsl_rl.value_clip"), _PPO, "rsl_rl", "rsl-rl"),
    "sb3": Entry(
        "Stable-Baselines3's PPO",
        (_INPUTS, *_own("sb3", "normalise_rewards", "value_clip")),
        _PPO,
        "stable_baselines3",
        "sb3",
    ),
    # It reads `network` itself, and whatever it does with a critic is its own affair.
    CUSTOM: Entry("A class of your own; MODULE:CLASS if it is installed", _NETWORK[:-1], ()),
}
