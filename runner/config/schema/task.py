"""The keys of tasks that learn from arrays."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "task": {
        "latent": r.whole(1, 2**16),
        "beta": r.NON_NEGATIVE,
        "warmup": r.whole(0),
        "reconstruction": r.one_of("auto", "bernoulli", "squared_error"),
        "loss": r.one_of("non_saturating", "hinge", "wasserstein"),
        "gradient_penalty": r.NON_NEGATIVE,
        "discriminator_updates": r.whole(1, 1000),
        "simultaneous": r.FLAG,
        "dimensions": r.whole(2, 2**16),
        "mining": r.one_of("batch_hard", "semi_hard"),
        "distance": r.one_of("euclidean", "cosine"),
        "margin": r.NON_NEGATIVE,
        "points": r.whole(1, 2**20),
    },
}
