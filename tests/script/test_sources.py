import ast
import textwrap
from pathlib import Path

import pytest

from runner.redaction import redact_text
from runner.script.secrets import hide_secrets
from runner.script.sources import Sources

SECRET = "hunter2-of-mine"
TOKEN = "hf_" + "aBcDeFgHiJ" * 3


@pytest.fixture(autouse=True)
def forgets_secrets(monkeypatch):
    monkeypatch.setattr("runner.redaction._seen", {})


@pytest.mark.parametrize(
    "line",
    [
        'PASSWORD = "@@"',
        'self.api_key: str = "@@"',
        'user, password = "me", "@@"',
        'os.environ["WANDB_API_KEY"] = "@@"',
        'login("host", token="@@")',
        'get(url, auth=("me", "@@"))',
        'headers = {"user": "é", "Authorization": "@@"}',
        'def connect(host, password="@@", port=5): pass',
        'secret = os.getenv("NAME", "@@")',
        'secret = os.getenv("NAME") or "@@"',
        'os.environ.setdefault("HF_TOKEN", "@@")',
        'parser.add_argument("-p", "--password", type=str, default="@@")',
        'flags.DEFINE_string("db_password", "@@", "Help.")',
        'engine("postgresql://me:@@@db/x")',
        'get(f"https://host/{name}?api_key=@@", timeout=3)',
        "x = 1  # password: @@",
        'password = ("@@"\n    "and more")',
    ],
)
def test_a_secret_is_hidden_and_the_code_stays_valid(line):
    hidden = hide_secrets(line.replace("@@", SECRET))
    assert SECRET not in hidden and "***" in hidden
    ast.parse(hidden)


def test_a_token_is_known_by_its_shape_and_then_hidden_in_other_text():
    assert hide_secrets(f'login("{TOKEN}")\nkey = "{"a1" * 20}"') == 'login("***")\nkey = "***"'
    assert redact_text(f"401 for {TOKEN}") == "401 for ***"


def test_ordinary_code_is_kept_as_it_is():
    code = textwrap.dedent("""\
        mask_token, key = "[MASK]", "image"  # Of a word.
        password = input("password: ") + "!"
        token = vocabulary["start"]
        url = "https://example.org/data.zip?version=2"
        preset = "bert_base_en_uncased_L-12_H-768_A-12"
    """)
    assert hide_secrets(code) == code


SCRIPT = '''\
"""Trains."""
RATE, API_KEY = 0.1, "first"

def loss(x):
    return x * 2

def plot():
    return "blue"

def stage():
    fit(loss)
    between = 1

def main():
    print("Starting", RATE)
    for i in range(1):
        stage()
        in_loop = 1
    stage()
    plot()

main()
after = 1
'''


def digests_at_each_fit(text):
    (file := Path("train.py").absolute()).write_text(text)
    sources, found = Sources(file), []
    sources.watch(file)
    exec(compile(text, file, "exec"), {"fit": lambda _: found.append(sources.digests())})
    return found


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("def loss", "# A comment.\n\n\ndef loss", [False, False]),
        ('"""Trains."""', '"""Trains well."""', [False, False]),
        ("x * 2", "(x\n * 2)", [False, False]),
        ("Starting", "Here we go", [False, False]),
        ('"first"', '"second"', [False, False]),
        ("blue", "red", [False, False]),
        ("after = 1", "after = 2", [False, False]),
        ("between = 1", "between = 2", [False, True]),
        ("in_loop = 1", "in_loop = 2", [True, True]),
        ("x * 2", "x * 3", [True, True]),
        ("0.1", "0.2", [True, True]),
        ('"Starting"', "loss(1)", [True, True]),
    ],
)
def test_an_edit_changes_the_digest_of_the_fits_that_it_can_reach(old, new, changed):
    before, after = digests_at_each_fit(SCRIPT), digests_at_each_fit(SCRIPT.replace(old, new))
    assert [one != other for one, other in zip(before, after, strict=True)] == changed
