import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from support import Home
from support.packages import Venv

pytest.register_assert_rewrite("support.observed_host")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=20_000)
settings.load_profile("seeded")  # For a long run: pytest --hypothesis-profile long --timeout 0

_SERVICE_VARIABLES = ("OPENAI_", "TELEGRAM_", "FEISHU_", "QQ_BOT_", "WEIXIN_", "TAVILY_", "SEARXNG_", "OTEL_")


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_users_state(tmp_path_factory):
    """For the hosts that several tests share, which open before any test's own fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def _away_from_the_user(monkeypatch, tmp_path_factory):
    """No test reads the user's keys or changes which homes they trust."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    for name in [name for name in os.environ if name.startswith(_SERVICE_VARIABLES)]:
        monkeypatch.delenv(name)


@pytest.fixture
def home(tmp_path):
    with ExitStack() as exits:
        yield Home(tmp_path / "home", exits)


@pytest.fixture
def venv(tmp_path):
    with ExitStack() as exits:
        yield Venv(tmp_path / "venv", exits)
