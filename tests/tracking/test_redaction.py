import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from runner.redaction import redact, redact_override, redact_text
from runner.tracking.store import connectable


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("tracking.uri=https://me:p@s/s#@host:5000/x", "tracking.uri=https://***@host:5000/x"),
        ("tracking.uri=https://me@corp.org:pw@host", "tracking.uri=https://***@host"),
        ("tracking.uri='http://me:two words@host'", "tracking.uri='http://***@host'"),
        ("tracking.uri=x://h/db?sslpassword=pw&a=1", "tracking.uri=x://h/db?sslpassword=***&a=1"),
        ("+data.url=https://TOKEN@host/x", "+data.url=https://***@host/x"),
        ("+data.url=https://TOKEN:@host/x", "+data.url=https://***@host/x"),
        ("+data.url=https://h/x?sv=1&sig=abc", "+data.url=https://h/x?sv=1&sig=***"),
        ("+data.url=https://h?X-Amz-Signature=a", "+data.url=https://h?X-Amz-Signature=***"),
        ("+data.url=https://me:pw@${oc.env:HOST}", "+data.url=https://***@${oc.env:HOST}"),
        ("+data.url=https://${oc.env:USER}:pw@host", "+data.url=https://***@host"),
        ("+data.github_token=abc", "+data.github_token=***"),
        ("+data.headers={Authorization:'Bearer abc'}", "+data.headers={Authorization:***}"),
        ("+data.api_key=abc", "+data.api_key=***"),
        ("tracking.tags.hub.token=abc", "tracking.tags.hub.token=***"),
        ("+data.login={user:me,password:'a,b'}", "+data.login={user:me,password:***}"),
    ],
)
def test_a_secret_in_an_override_is_hidden(typed, shown):
    assert redact_override(typed) == shown


@pytest.mark.parametrize(
    "typed",
    [
        "tracking.uri=http://host:5000/a",
        "model.pad_token=0",
        "name=me@home",
        "name=",
        "~clip",
        "+data.url=https://host/@me",
        "+model.second_pass=3",
        "+data.token=${oc.env:T}",
        "+data.auth=${oc.env:T}-2",
        "+data.url=https://${oc.env:T}:x-oauth-basic@host",
        "+data.url=https://me:${oc.env:T}@h?sig=${oc.env:S}",
        "+data.login={password:${oc.env:T},user:me}",
    ],
)
def test_what_is_no_secret_stays(typed):
    assert redact_override(typed) == typed


def test_secrets_are_hidden_at_any_depth_and_inside_messages():
    config = {"data": {"password": 1234, "urls": ["s3://k:v@b"], "secret": None}}
    assert redact(config) == {"data": {"password": "***", "urls": ["s3://***@b"], "secret": None}}
    assert redact_text("at http://a:b@c, ask me@d") == "at http://***@c, ask me@d"


@given(st.text("ab1@:/#?&= é", min_size=1))
def test_a_password_typed_as_it_is_reaches_the_driver_whole_and_nowhere_else(password):
    uri = f"mysql://me:{password}@host:1/db"
    url = make_url(connectable(uri))
    assert (url.password, url.host, url.database) == (password, "host", "db")
    assert redact(uri) == "mysql://***@host:1/db"


def test_a_password_that_was_not_stored_is_left_to_the_environment():
    assert connectable("https://me:***@host/x") == "https://host/x"
    assert connectable("https://***@host/x") == "https://host/x"
    assert connectable("mysql://me:***@host/x") == "mysql://me@host/x"
