"""Runs a file in this process as `python FILE` would."""

import builtins
import contextlib
import importlib.machinery
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType, TracebackType

from runner.config import Config
from runner.config.interpolation import for_code
from runner.errors import ConfigError
from runner.terminal import short_path

OURS = f"{Path(__file__).parents[1]}/"


def compiled(script: Path) -> CodeType:
    """Return the script's code. A missing file or a syntax error raises ConfigError."""
    try:
        source = script.read_bytes()
    except OSError as error:
        raise ConfigError(
            f"Can't read the script {short_path(script)}: {error.strerror}."
        ) from None
    if script.suffix == ".ipynb":  # Its JSON may well be valid Python.
        raise ConfigError("A notebook is no script. Use `jupyter nbconvert --to script` first.")
    try:
        return compile(source, script, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        where = "".join(traceback.format_exception_only(error)).rstrip()
        raise ConfigError(f"{short_path(script)} is not valid Python.\n{where}") from None


def command_line(config: Config) -> list[str]:
    """Return the script's `sys.argv`. An entry of `args` that is null is left out."""
    named = [
        f"--{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in for_code(config["args"], "args").items()
        if value is not None
    ]
    return [short_path(Path(config["script"])), *(config["argv"] or ()), *named]


@contextlib.contextmanager
def as_main(file: Path, argv: Sequence[str]) -> Iterator[ModuleType]:
    """Yield a new module `__main__` for `file`, with `sys.argv` and `sys.path` set for it."""
    module, folder = ModuleType("__main__"), file.resolve().parent
    loader = importlib.machinery.SourceFileLoader("__main__", str(file))
    vars(module).update(__file__=str(file), __cached__=None, __loader__=loader)
    vars(module).update(__builtins__=builtins, __annotations__={})
    before, hidden = (sys.argv, sys.path), hidden_by(folder)
    # Python put the folder of our own command first, unless it was told not to.
    sys.argv, sys.path = list(argv), [str(folder), *sys.path[not sys.flags.safe_path :]]
    replaced = {name: sys.modules.pop(name) for name in ("__main__", *hidden)}
    sys.modules["__main__"] = module
    try:
        yield module
    finally:
        sys.argv, sys.path = before
        sys.modules.update(replaced)


def hidden_by(folder: Path) -> list[str]:
    """Return the modules that we have imported, and that a script in `folder` has its own of."""
    return [
        name
        for _, name, _ in pkgutil.iter_modules([str(folder)])
        if name in sys.modules and name != "__main__"
        if not Path(getattr(sys.modules[name], "__file__", None) or folder).is_relative_to(folder)
    ]


def report(error: BaseException) -> int:
    """Print what Python prints when `error` ends a script, and return its exit code."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    frames = list(traceback.walk_tb(error.__traceback__))[1:]
    # Our frames are of no use to the reader, unless the error is our own.
    if frames and not frames[-1][0].f_code.co_filename.startswith(OURS):
        frames = [each for each in frames if not each[0].f_code.co_filename.startswith(OURS)]
    shown = None
    for frame, line in reversed(frames):
        shown = TracebackType(shown, frame, frame.f_lasti, line)
    sys.excepthook(type(error), error.with_traceback(shown), shown)
    return 1
