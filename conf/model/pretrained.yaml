# Fine-tune the network of an earlier run or a .keras file, given as model.path.
_target_: runner.build.model.builder
_pretrained_: true
path: ???
checkpoint: best
head: auto
code: null
