from contextlib import ExitStack

import pytest

from cellhost import AgentLoop
from cellhost.agent import Conversations
from cellhost.testing.model import ScriptedModel
from support import Home

NOTES = """
    __doc__ = 'Keeps notes.'

    def _cmd_add(self, text: str):
        with open("notes.txt", "a") as file:
            file.write(text + "\\n")
        self.report_progress("saved", 1, 1)
        return {"added": text}

    def _cmd_count(self):
        return {"count": len(open("notes.txt").readlines()) if os.path.exists("notes.txt") else 0}

    def _cmd_hang(self):
        open("hanging", "w").close()
        time.sleep(100)
"""


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model
    assert model.refused == []


@pytest.fixture(params=["chat", "responses"])
def api(request):
    """A test that asks for it runs on each API, and so do the loops that it makes."""
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def notes(home):
    """A home with the confined cell `notes`."""
    home.cell("notes", NOTES, "import os, time")
    return home


@pytest.fixture(scope="module")
def common_host(tmp_path_factory):
    with ExitStack() as exits:
        home = Home(tmp_path_factory.mktemp("common"), exits)
        home.cell("notes", NOTES, "import os, time")
        home.cell(
            "echo", "def _cmd_go(self, value, times: int = 1): return {'value': value * times if times > 1 else value}"
        )
        yield home.host()


def emptied(host):
    (host.settings.workspace_dir / "notes.txt").unlink(missing_ok=True)
    conversations = Conversations(host)
    for conversation in conversations.recent():
        conversations.delete(conversation.session_id)
    return host


@pytest.fixture
def loop(request, model):
    """Makes loops on the scripted model and one host, which has `notes`.

    A test that asks for the home `notes` gets a host there, which opens with the first loop. The rest share one.
    """
    hosts = [] if "notes" in request.fixturenames else [emptied(request.getfixturevalue("common_host"))]

    def make(**options):
        hosts[:] = hosts or [request.getfixturevalue("notes").host()]
        usual = {"model": "scripted", "client": model.client(max_retries=0)}
        if "api" in request.fixturenames:
            usual["api"] = request.getfixturevalue("api")
        if "streamed" in request.fixturenames:
            usual["request_options"] = {"stream": request.getfixturevalue("streamed")}
        return AgentLoop(hosts[0], **usual | options)

    return make
