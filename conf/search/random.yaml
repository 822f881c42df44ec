# Draw each trial's values at random.
trials: 30
prune: false
metric: null
seed: 0
