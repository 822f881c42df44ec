# An embedding and LSTM layers, to continue or classify sequences.
_target_: runner.models.recurrent.lstm
hidden: [128]
embedding: 32
dropout: 0.0
