"""The keys of reinforcement learning."""

from typing import Any

from runner.config import rules as r


def _id_or_file(value: Any) -> str:
    text = r.TEXT.convert(value)
    return str(r.PATH.convert(text) if text.endswith(".py") or ".py:" in text else text)


SECTIONS: dict[str, dict[str, r.Rule]] = {
    "task": {
        **dict.fromkeys(
            ["gamma", "gae_lambda", "epsilon_start", "epsilon_end"],
            r.FRACTION,
        ),
        **dict.fromkeys(
            ["normalize_observations", "baseline", "shared_optimizer", "double"], r.FLAG
        ),
        **dict.fromkeys(["reward_scale", "value_weight", "max_kl"], r.POSITIVE),
        **dict.fromkeys(["entropy", "action_noise", "damping"], r.NON_NEGATIVE),
        **dict.fromkeys(["reward_clip", "dqda_clip_value", "dqda_clip_norm"], r.POSITIVE | r.NULL),
        **dict.fromkeys(["replay_size", "target_every", "epsilon_steps"], r.COUNT),
        **dict.fromkeys(["collect_steps", "val_episodes"], r.whole(1, 1_000_000)),
        **dict.fromkeys(["updates", "cg_iterations", "critic_updates"], r.whole(1, 10_000)),
        "env": r.Rule("a Gymnasium id or FILE.py:FUNCTION", _id_or_file),
        "envs": r.whole(1, 4096),
        "time_limit": r.whole(1, 10_000_000) | r.NULL,
        "potential": r.PATH | r.NULL,
        "weight_key": r.TEXT | r.NULL,
        "test_episodes": r.whole(0, 1_000_000),
        "eval_seed": r.whole(0),
        "random_steps": r.whole(0, 100_000_000),
        "tau": r.number("a number above 0, up to 1", lambda x: 0 < x <= 1),
        "backtracks": r.whole(0, 100),
        "demonstrations": r.PATH | r.NULL,
        "demonstration_episodes": r.whole(1, 4096) | r.NULL,
    }
}
