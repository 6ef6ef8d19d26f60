import pytest

from support.chat import Bot


@pytest.fixture
def bot(home, service):
    return Bot(home, service)
