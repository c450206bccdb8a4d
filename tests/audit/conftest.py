import pytest

from eventlog import SigningKey
from tests.audit.support import fill


@pytest.fixture
def source(log, tmp_path):
    return fill(log, tmp_path)


@pytest.fixture
def filled(log, source):
    return log


@pytest.fixture
def key():
    return SigningKey("example.com/log", bytes(range(32)))
