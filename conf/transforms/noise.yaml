# Add Gaussian noise, whose variance falls as (1 + step)^-anneal.
_target_: runner.gradients.transforms.noise
stddev: 0.01
anneal: 0.0
