"""The keys of tasks that learn from arrays."""

from runner.config import rules as r
from runner.config.keys.key import Key, Keys

KEYS: Keys = {
    "latent": Key(r.whole(1, 2**16), "Dimensions of the code, or of the generator's noise."),
    "beta": Key(r.NON_NEGATIVE, "The weight of the KL term."),
    "warmup": Key(r.whole(0), "Steps over which that weight rises from 0."),
    "reconstruction": Key(
        r.one_of("auto", "bernoulli", "squared_error"), "`auto` is `bernoulli` for images."
    ),
    "loss": Key(r.one_of("non_saturating", "hinge", "wasserstein"), "The adversarial loss."),
    "gradient_penalty": Key(
        r.NON_NEGATIVE, "The weight of (‖∇D‖ − 1)², between real and generated examples."
    ),
    "discriminator_updates": Key(r.whole(1, 1000), "The discriminator's updates in a step."),
    "simultaneous": Key(r.FLAG, "Both gradients come from the same batch, noise and weights."),
    "dimensions": Key(r.whole(2, 2**16), "The size of an embedding."),
    "mining": Key(r.one_of("batch_hard", "semi_hard"), "How triplets are picked from a batch."),
    "distance": Key(r.one_of("euclidean", "cosine"), "The distance between embeddings."),
    "margin": Key(r.NON_NEGATIVE, "How much further a negative must be than a positive."),
    "points": Key(r.whole(1, 2**20), "Free points to fit."),
}
