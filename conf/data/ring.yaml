# 10,000 points from eight Gaussians on a circle, to show a GAN's missing modes.
_target_: runner.data.shapes.ring
