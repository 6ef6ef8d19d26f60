import shutil
from contextlib import ExitStack

import pytest

from support import Home
from support.chat import Bot


@pytest.fixture(scope="module")
def lasting_host(tmp_path_factory):
    with ExitStack() as exits:
        home = Home(tmp_path_factory.mktemp("home"), exits)
        yield home, home.host()


@pytest.fixture
def bot(lasting_host, service):
    """The host outlasts the test. Its workspace doesn't, nor its cell, which is made anew when its settings change."""
    home, host = lasting_host
    bot = Bot(home, host, service)
    yield bot
    shutil.rmtree(bot.workspace)
    home.settings("")
    host.reload()
