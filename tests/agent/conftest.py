import pytest

from cellhost import AgentLoop
from cellhost.testing.model import ScriptedModel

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


@pytest.fixture
def loop(notes, model):
    """Makes loops on the scripted model. They share one host, which opens with the first."""
    hosts = []

    def make(**options):
        hosts[:] = hosts or [notes.host()]
        return AgentLoop(hosts[0], "scripted", **{"client": model.client(max_retries=0)} | options)

    return make
