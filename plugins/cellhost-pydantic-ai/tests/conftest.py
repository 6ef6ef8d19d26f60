import os

import pytest
from providers.anthropic import Anthropic
from providers.bedrock import Bedrock
from providers.gemini import Gemini

from cellhost import AgentLoop, Host

SERVERS = {"anthropic": Anthropic, "gemini": Gemini, "bedrock": Bedrock}
CELLS = '''
from cellhost import BaseCell, File, Image


class Add(BaseCell):
    def _cmd_add(self, a: int, b: int):
        """Add two numbers."""
        return {"sum": a + b}


class Show(BaseCell):
    def _cmd_show(self, path: str):
        """Show a file."""
        return {"shown": File(path) if path.endswith(".pdf") else Image(path)}
'''


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "components").mkdir()
    (home / "workspace").mkdir()
    (home / "components" / "examples.py").write_text(CELLS)
    with Host(home, watch=False) as host:
        yield host


@pytest.fixture
def anthropic(servers):
    return servers["anthropic"]


@pytest.fixture
def gemini(servers):
    return servers["gemini"]


@pytest.fixture(params=SERVERS)
def provider(request, servers):
    return servers[request.param]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def loop(host):
    def loop(model=None, request_options=None, stream=None, **options):
        request_options = (request_options or {}) | ({} if stream is None else {"stream": stream})
        options = {"api": "pydantic-ai", "tools": ["add", "show"], "system_prompt": "Be brief."} | options
        return AgentLoop(host, model, request_options=request_options, **options)

    return loop


@pytest.fixture(autouse=True)
def servers(monkeypatch, tmp_path):
    """Each SDK gets a made-up key and an address on loopback, and is kept from looking for any other."""
    servers = {name: server() for name, server in SERVERS.items()}
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "AWS_", "GEMINI_", "GOOGLE_", "OPENAI_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    variables = {
        "ANTHROPIC_API_KEY": "made-up-anthropic-key",
        "ANTHROPIC_BASE_URL": servers["anthropic"].url,
        "GOOGLE_API_KEY": "made-up-google-key",
        "GOOGLE_GEMINI_BASE_URL": servers["gemini"].url,
        "NO_GCE_CHECK": "true",
        "AWS_ACCESS_KEY_ID": "made-up-aws-id",
        "AWS_SECRET_ACCESS_KEY": "made-up-aws-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": servers["bedrock"].url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "PYDANTIC_AI_NO_VERSION_CHECK": "1",
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield servers
    for server in servers.values():
        server.shutdown()
        server.server_close()
        assert server.refused == []
