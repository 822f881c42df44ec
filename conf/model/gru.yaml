# An embedding and GRU layers, to continue or classify sequences.
_target_: runner.models.recurrent.gru
hidden: [128]
embedding: 32
dropout: 0.0
