import logging

import pytest


@pytest.fixture
def warnings():
    """The package's warnings so far, as one text."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("runner.data")
    logger.addHandler(handler)
    yield lambda: "\n".join(messages)
    logger.removeHandler(handler)
