"""What makes each task tiny."""

import small_agents

TINY = ["model.hidden=[6]", "train.batch_size=8"]
SMALL = {
    "supervised": TINY,
    "vae": [*TINY, "task.warmup=4"],
    "gan": [*TINY, "task.discriminator_updates=2", "task.gradient_penalty=1"],
    "triplet": TINY,
    "sequence": [*TINY, "model.embedding=3", "data.length=6", "data.val_fraction=0.01"],
    "point_fit": ["task.points=16", "train.batch_size=8"],
    **small_agents.SMALL,
}
