import json
import re
import runpy
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from cellhost.testing.model import Refusal, tool_call
from support import ROOT

USERS = [f"user-{number}" for number in range(8)]


@pytest.fixture(autouse=True)
def _scripted(model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def post(notes, monkeypatch):
    notes.cell("secret", "def _cmd_go(self): return 1")
    monkeypatch.setenv("CHAT_HOME", str(notes.path))
    monkeypatch.setenv("CHAT_TOOLS", "notes,orders")
    notes.cell("orders", "def _cmd_go(self): raise OSError('no route to db.internal')")
    monkeypatch.setenv("CHAT_TOKENS", json.dumps({f"token-{user}": user for user in USERS}))
    with TestClient(runpy.run_path(ROOT / "examples/fastapi_service.py")["app"]) as client:
        yield lambda user, text, path="/chat/work": client.post(
            path, json={"text": text}, headers={"Authorization": f"Bearer token-{user}"}
        )


def test_the_service_serves_users_at_once_and_keeps_them_apart(post, model):
    everyone = threading.Barrier(len(USERS), timeout=60)

    def answer(request):
        everyone.wait()
        return " ".join(message["content"] for message in request["messages"] if message["role"] == "user")

    model.add(*[answer] * 2 * len(USERS))
    with ThreadPoolExecutor(len(USERS)) as pool:
        list(pool.map(lambda user: post(user, user), USERS))
        texts = list(pool.map(lambda user: post(user, "again").json()["text"], USERS))
    assert texts == [f"{user} again" for user in USERS]
    assert post("stranger", "Hello").status_code == 401


def test_the_service_streams_and_holds_to_its_allow_list(post, model):
    model.add([tool_call("secret"), tool_call("notes", command="count")], "Done.", Refusal(400))
    lines = post(USERS[0], "Go", "/chat/work/events").text.strip().split("\n\n")
    assert json.loads(lines[-1].removeprefix("data: "))["text"] == "Done."
    assert [model.results[0]["error_type"], model.results[1]] == ["denied", {"count": 0}]
    assert post(USERS[0], "Again").status_code == 502


def test_a_tool_s_fault_stays_on_the_server(post, model, caplog):
    model.add(tool_call("orders"), lambda request: request["messages"][-1]["content"])
    sent = post(USERS[0], "Go", "/chat/work/events").text
    assert '"failed":true' in sent
    assert "db.internal" not in sent
    assert "orders.py" not in sent
    assert "db.internal" in caplog.text


def test_the_code_of_the_embedding_page_runs(model, tmp_path, monkeypatch, capsys):
    (tmp_path / "my-home/components").mkdir(parents=True)
    shutil.copy(ROOT / "components/hash_tool.py", tmp_path / "my-home/components")
    monkeypatch.chdir(tmp_path)
    call = tool_call("hash_tool", command="md5", input_data="/etc/passwd")
    model.add(call, "First.", "Second.", call, "Third.", "Fourth.")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/embed-the-loop.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {})
    names["test_the_agent_hashes_a_file"]()
    assert re.search(r"First\..*Second\..*\[hash_tool\].*Third\..*Fourth\.", capsys.readouterr().out, re.DOTALL)
