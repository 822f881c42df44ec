# A small transformer, to continue or classify sequences.
_target_: runner.models.transformer.build
embedding: 64
blocks: 2
heads: 4
dropout: 0.0
