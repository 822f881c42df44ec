"""The keys of reinforcement learning."""

from typing import Any

from runner.config import rules as r
from runner.config.keys.key import Key, Keys


def _id_or_file(value: Any) -> str:
    text = r.TEXT.convert(value)
    return str(r.PATH.convert(text) if text.endswith(".py") or ".py:" in text else text)


KEYS: Keys = {
    "env": Key(
        r.Rule("a Gymnasium id or FILE.py:FUNCTION", _id_or_file),
        "`MODULE:ID` first imports the module that registers it. A function takes no arguments.",
        forkable=False,
    ),
    "envs": Key(r.whole(1, 4096), "Copies of the environment, stepped together.", reorders=True),
    "workers": Key(
        r.whole(0, 256),
        "Processes that run the environments. With 0, the training process steps them in turn. "
        "In `a3c` and `ga3c` each has one environment.",
        resumable=True,
        older=0,
    ),
    "time_limit": Key(
        r.whole(1, 10_000_000) | r.NULL,
        "Truncates an episode. By default the environment's limit, else 10,000 steps.",
        forkable=False,
    ),
    "gamma": Key(r.FRACTION, "The discount."),
    "reward_scale": Key(r.POSITIVE, "Multiplies the reward."),
    "reward_clip": Key(r.POSITIVE | r.NULL, "Then clips it to ± this."),
    "potential": Key(
        r.PATH | r.NULL,
        "`FILE.py:FUNCTION`, giving Φ for each observation. γΦ(s′) − Φ(s) is added after the clip.",
        buffered=True,
    ),
    "weight_key": Key(
        r.TEXT | r.NULL, "The entry of `info` that holds a step's weight in losses.", buffered=True
    ),
    "normalize_observations": Key(
        r.FLAG, "Standardises by running statistics, which the saved policy has.", forkable=False
    ),
    "stateful_wrappers": Key(
        r.FLAG,
        "Allows wrappers with running statistics, which validation and the saved policy lack.",
        older=True,
    ),
    "val_episodes": Key(r.whole(1, 1_000_000), "Episodes in each validation."),
    "test_episodes": Key(r.whole(0, 1_000_000), "Episodes in the one test at the end."),
    "eval_seed": Key(r.whole(0), "Picks those episodes. `seed` doesn't change them."),
    "baseline": Key(r.FLAG, "Subtracts a learned value, the role `critic`."),
    "entropy": Key(r.NON_NEGATIVE, "The weight of the entropy bonus."),
    "gae_lambda": Key(r.FRACTION, "0 gives one-step TD errors, and 1 the whole batch's returns."),
    "value_weight": Key(r.POSITIVE, "Multiplies the critic's squared error."),
    "shared_optimizer": Key(r.FLAG, "Makes both networks one role, `model`, with one loss."),
    "shared_torso": Key(
        r.FLAG | r.one_of("auto"),
        "Actor and critic are two heads of one network, `actor_critic`, and so one role. "
        "`auto` does this for pictures.",
        forkable=False,
        older=False,
    ),
    "rollout_steps": Key(r.whole(1, 1_000_000), "Steps in each worker's rollout.", reorders=True),
    "epochs": Key(r.whole(1, 1000), "Passes over each batch."),
    "minibatches": Key(r.whole(1, 100_000), "Updates in a pass."),
    "clip_range": Key(r.POSITIVE, "The probability ratio is clipped to 1 ± this."),
    "value_clip": Key(
        r.POSITIVE | r.NULL, "The critic gains nothing by moving a value further than this."
    ),
    "normalize_advantages": Key(r.FLAG, "Standardises the advantages of each minibatch."),
    "replay_size": Key(r.COUNT, "Steps that the replay buffer holds."),
    "random_steps": Key(r.whole(0, 100_000_000), "Random actions at the start.", buffered=True),
    "collect_steps": Key(r.whole(1, 1_000_000), "Environment steps in a round.", reorders=True),
    "updates": Key(r.whole(1, 10_000), "Updates in a round.", reorders=True),
    "double": Key(r.FLAG, "The online network picks the next action, and the target values it."),
    "target_every": Key(r.COUNT, "Updates between copies to the target network."),
    "epsilon_start": Key(r.FRACTION, "The first chance of a random action."),
    "epsilon_end": Key(r.FRACTION, "The last chance of a random action."),
    "epsilon_steps": Key(r.COUNT, "Environment steps over which it falls in a line."),
    "tau": Key(
        r.number("a number above 0, up to 1", lambda x: 0 < x <= 1),
        "How far the target networks move at each step.",
    ),
    "action_noise": Key(r.NON_NEGATIVE, "The deviation of Gaussian noise, for bounds of ±1."),
    "dqda_clip_value": Key(r.POSITIVE | r.NULL, "A limit on each entry of dq/da."),
    "dqda_clip_norm": Key(r.POSITIVE | r.NULL, "Then a limit on its length."),
    "max_kl": Key(r.POSITIVE, "The limit on KL(old ‖ new), averaged over the batch."),
    "damping": Key(r.NON_NEGATIVE, "Added to the Fisher matrix's diagonal."),
    "cg_iterations": Key(r.whole(1, 10_000), "The most iterations of conjugate gradients."),
    "backtracks": Key(r.whole(0, 100), "The most times that a step is shrunk."),
    "critic_updates": Key(r.whole(1, 10_000), "The critic's updates on each batch."),
    "demonstrations": Key(
        r.PATH | r.NULL,
        "A run whose best policy plays, or an `.npz` file with `observations` and `actions`. "
        "Without one, a scripted CartPole controller plays.",
    ),
    "demonstration_episodes": Key(r.whole(1, 4096) | r.NULL, "Episodes to play. By default 10."),
}
