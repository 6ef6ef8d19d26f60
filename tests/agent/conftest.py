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
        return AgentLoop(hosts[0], "scripted", **{"client": model.client(max_retries=0)} | options)

    return make
