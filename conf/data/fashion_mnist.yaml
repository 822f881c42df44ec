# Zalando's 70,000 clothing images of 28×28 pixels, from data.path, Debian's copy or a download.
_target_: runner.data.fashion_mnist.read
path: null
