# Your own builder: model.path=net.py:build. Give it options as +model.KEY=VALUE.
_target_: the function in model.path
_from_file_: true
path: ???
