"""What makes each reinforcement-learning task tiny."""

_ANY = "model.hidden=[8] task.time_limit=12 task.val_episodes=2 task.test_episodes=2"
_ON_POLICY = f"{_ANY} task.envs=2 train.batch_size=32"
_TRPO = f"{_ON_POLICY} task.critic_updates=2"
# Rounds of three steps, so that most checkpoints fall within one, and a buffer that fills.
_OFF_POLICY = (
    f"{_ANY} task.random_steps=20 task.collect_steps=7 task.updates=3 task.replay_size=24 "
    "train.batch_size=8"
)

SMALL = {
    "reinforce": f"{_ANY} train.batch_size=4".split(),
    "a2c": _ON_POLICY.split(),
    "dqn": f"{_OFF_POLICY} task.target_every=2 task.epsilon_steps=30".split(),
    "ddpg": _OFF_POLICY.split(),
    "trpo": _TRPO.split(),
    "gail": f"{_TRPO} task.discriminator_updates=2".split(),
    "ppo": f"{_ON_POLICY} task.epochs=2 task.minibatches=2".split(),
    "a3c": f"{_ANY} task.workers=2 train.batch_size=8".split(),
    "ga3c": f"{_ANY} task.workers=2 task.rollout_steps=4 train.batch_size=8".split(),
}
# These can't repeat, so tests/rl/test_workers.py holds their promises.
ASYNCHRONOUS = ("a3c", "ga3c")
