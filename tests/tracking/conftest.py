import pytest


@pytest.fixture(autouse=True, scope="module")
def private_cache(tmp_path_factory):
    """The empty store is cached once for these tests, and not in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield
