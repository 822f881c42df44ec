"""The code of a script and of its local modules: a copy to keep, and a digest of what trains."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import CodeType, FrameType

from runner.own_code import is_installed
from runner.script.interpreter import OURS
from runner.script.secrets import hide_secrets
from runner.store.files import write_text

_LOOPS = (ast.For, ast.While)


class Sources:
    """The script and the user's modules that it imports, as first seen and without secrets."""

    def __init__(self, script: Path) -> None:
        self._script, self._folder = script, script.resolve().parent
        self._seen: set[str] = set()
        self._texts = {str(script): _text(script)}
        self._first_calls: dict[CodeType, FrameType] = {}

    def watch(self, place: Path) -> None:
        """Note what is imported from now on. `place` is where the script runs, maybe as a copy."""
        self._folder, self._seen = place.resolve().parent, set(sys.modules)

    def keep(self, folder: Path) -> None:
        """Copy them into `folder`."""
        for file, text in self._texts.items():
            write_text(folder / self._name(file), text)

    def digests(self) -> dict[str, str]:
        """Return, by file and the script first, a digest of the code that can bear on this `fit`.

        That leaves out comments, docstrings, layout, secrets, and what has yet to run.
        """
        self.find()
        lines: dict[str, list[int]] = {file: [] for file in self._texts}
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            # In a function that is called again, what follows the fit has run before.
            file = frame.f_code.co_filename
            if file in lines and self._first_calls.setdefault(frame.f_code, frame) is frame:
                lines[file].append(frame.f_lineno)
        return {
            self._name(file): _digest(text, tuple(lines[file]), file == str(self._script))
            for file, text in self._texts.items()
        }

    def find(self) -> None:
        """Read the modules that have been imported since the last call."""
        for name in sys.modules.keys() - self._seen:
            self._seen.add(name)
            # Not `getattr`, which would load a lazy module.
            file = inspect.getattr_static(sys.modules[name], "__file__", None)
            if isinstance(file, str) and _is_local(name, file):
                with contextlib.suppress(SyntaxError):  # It is being edited.
                    self._texts.setdefault(file, _text(Path(file)))

    def _name(self, file: str) -> str:
        """Its path from the script's folder, with `_` for `..`."""
        if file == str(self._script):
            return self._script.name
        parts = Path(os.path.relpath(file, self._folder)).parts
        return "/".join("_" if part == ".." else part for part in parts)


def _is_local(name: str, file: str) -> bool:
    installed = file.startswith(OURS) or is_installed(file)
    generated = name.startswith(("__autograph_generated", "__mp_main__", "runner."))
    return file.endswith(".py") and not (installed or generated) and Path(file).is_file()


def _text(file: Path) -> str:
    return hide_secrets(importlib.util.decode_source(file.read_bytes()))


@functools.cache
def _digest(text: str, running: tuple[int, ...], is_script: bool) -> str:
    """`running` has the lines of this file that are on the stack."""
    try:
        tree = ast.parse(text)
    except SyntaxError:  # A hidden secret took a part of an f-string with it.
        tree = ast.parse(f"source = {text!r}")
    for scope in ast.walk(tree):
        if isinstance(scope, ast.Module | ast.FunctionDef):
            _drop_what_follows(scope.body, running)
    for node in ast.walk(tree):
        for block in _blocks(node):
            block[:] = [statement for statement in block if not _does_nothing(statement)]
    while is_script and (unused := _unused(tree)):
        tree.body.remove(unused)
    return hashlib.sha256(ast.unparse(tree).encode(errors="replace")).hexdigest()[:16]


def _drop_what_follows(block: list[ast.stmt], running: Collection[int]) -> None:
    """Delete the statements after the one that is running, unless a loop comes back from them."""
    for index, statement in enumerate(block):
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            continue  # Its lines belong to another frame.
        if any(statement.lineno <= line <= (statement.end_lineno or 0) for line in running):
            del block[index + 1 :]
            for inner in () if isinstance(statement, _LOOPS) else _blocks(statement):
                _drop_what_follows(inner, running)


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for field in ("body", "orelse", "finalbody"):
        if isinstance(block := getattr(node, field, None), list):
            yield block


def _does_nothing(statement: ast.stmt) -> bool:
    """Whether it is a docstring, or a `print` that calls nothing."""
    if not isinstance(statement, ast.Expr):
        return False
    acts = [node for node in ast.walk(statement) if isinstance(node, ast.Call | ast.NamedExpr)]
    prints = acts == [statement.value] and ast.unparse(statement).startswith("print(")
    return prints or isinstance(statement.value, ast.Constant)


def _unused(tree: ast.Module) -> ast.stmt | None:
    """A function that nothing names, in a script that looks up none by a string."""
    nodes = list(ast.walk(tree))
    named = {getattr(node, field, None) for node in nodes for field in ("id", "attr")}
    if named & {"globals", "locals", "eval", "exec", "modules"}:
        return None
    functions = (one for one in tree.body if isinstance(one, ast.FunctionDef))
    return next((one for one in functions if not (one.decorator_list or one.name in named)), None)
