"""Hides the secrets that are written out in Python source."""

import ast
import re
from collections.abc import Iterator

from runner.redaction import HIDDEN, redact, redact_urls, remember

# Keys and tokens by their shape: a vendor's prefix, or a long run of letters and digits.
_TOKEN = re.compile(
    r"\b(?:(?:hf|gh[pousr]|github_pat|[sr]k|glpat|xox\w)[_-](?=[\w-]*[A-Z\d])[\w-]{20,}"
    r"|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}|eyJ[\w-]+\.[\w.-]{20,}"
    r"|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{32,})\b"
    r"|(?<=Bearer )[\w.+/=-]{8,}|(?<=PRIVATE KEY-----)[\w\s\\+/=]{40,}"
)
_URL = re.compile(r"""[\w+]+://[^\s'"]+""")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_SETTING = re.compile(r"""([\w.-]+)["'\]]*\s*[:=]\s*["']?([^\s"']+)""")


def hide_secrets(source: str) -> str:
    """Return source without its secrets, which `redact_text` then hides in other text too.

    A text is a secret if it is given to a name such as `password`, or has the shape of a token.
    """
    named = (value for name, value in _bindings(ast.parse(source)) if _names_a_secret(name))
    literals = (literal for value in named for literal in _literals(value))
    for written, text in {ast.get_source_segment(source, n): n.value for n in literals}.items():
        remember(text, HIDDEN)
        source = source.replace(str(written), f'"{HIDDEN}"')
    for token in _TOKEN.findall(source):
        remember(token, HIDDEN)
    source = _URL.sub(lambda url: redact_urls(url[0]), _TOKEN.sub(HIDDEN, source))
    return _COMMENT.sub(lambda comment: _SETTING.sub(_hide_setting, comment[0]), source)


def _hide_setting(found: re.Match[str]) -> str:
    return found[0].removesuffix(found[2]) + HIDDEN if _names_a_secret(found[1]) else found[0]


def _names_a_secret(name: object) -> bool:
    return redact("", str(name).lstrip("-")) == HIDDEN


def _bindings(tree: ast.AST) -> Iterator[tuple[object, ast.expr | None]]:
    """Each name with what it is given: by assignment, as an argument, or as a default."""
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                yield from zip(map(_name, names), values, strict=False)
            case ast.Assign(targets=targets, value=value):
                yield from ((_name(target), value) for target in targets)
            case ast.AnnAssign() | ast.keyword():
                yield _name(getattr(node, "target", node)), node.value
            case ast.Dict(keys=keys, values=values):
                yield from zip(map(_name, keys), values, strict=True)
            case ast.arguments():
                last = reversed([*node.posonlyargs, *node.args])
                yield from zip(map(_name, last), reversed(node.defaults), strict=False)
                yield from zip(map(_name, node.kwonlyargs), node.kw_defaults, strict=True)
            case ast.Call(args=[ast.Constant() as first, *rest]):  # `getenv`, `add_argument`.
                yield from ((first.value, value) for value in rest[:1])
                for default in (word.value for word in node.keywords if word.arg == "default"):
                    yield from ((_name(flag), default) for flag in node.args)


def _name(node: ast.AST | None) -> object:
    if isinstance(node, ast.Subscript):
        return _name(node.slice)
    return next(filter(None, (getattr(node, f, None) for f in ("id", "attr", "arg", "value"))), "")


def _literals(value: ast.expr | None) -> Iterator[ast.Constant]:
    """The texts that an expression may give, as in `getenv("NAME", "this") or "this"`."""
    match value:
        case ast.Constant(value=str() | bytes() as text) if text:
            yield value
        case ast.Tuple(elts=parts) | ast.BoolOp(values=parts) | ast.Call(args=[_, *parts]):
            for part in parts:
                yield from _literals(part)
