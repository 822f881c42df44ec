# Fine-tune the network of an earlier run or a .keras file, given as model.path.
# Unlike other models, this one is not built from the shape of the data alone.
_target_: runner.experiment.model.builder
_pretrained_: true
path: ???
checkpoint: best
head: auto
code: null
