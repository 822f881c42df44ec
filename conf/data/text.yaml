# Lines of text: your file or folder in data.path, or else Python's own help pages.
_target_: runner.data.text.read
path: null
val_path: null
test_path: null
tokens: characters
length: auto
vocabulary: 10000
encoding: null
class_folders: auto
