# Your images, in a folder for each class. They are streamed from disk.
_target_: runner.data.images.read
path: ???
size: auto
channels: auto
flip: false
crop: 0
noise_snr: null
cache: false
bits: auto
class_folders: auto
