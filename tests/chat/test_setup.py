"""The chat cells before and as a user sets them up."""

import json
import subprocess
import sys

from support.chat import CONTENT, SERVICES, Telegram, error_of

CELLS = {service.cell for service in SERVICES}


def test_without_credentials_a_cell_is_hidden_but_explains_itself(home):
    host = home.host()

    assert not CELLS & {tool["function"]["name"] for tool in host.tools()}
    for cell in CELLS:
        assert f"cells.{cell}." in error_of(host.call(cell, {"command": "list"}), "denied")
        assert "send_image" in json.dumps(host.call(cell, {"command": "help"}))
        assert len(host.cells()[cell].definition["function"]["description"]) < 1024


def test_loading_the_cells_imports_no_client_or_cipher(home):
    script = "import sys, cellhost; print(*cellhost.Host(sys.argv[1], watch=False).cells(), *sys.modules)"
    run = subprocess.run([sys.executable, "-c", script, home.path], capture_output=True, text=True, check=True)

    names = set(run.stdout.split())
    assert names >= CELLS
    assert any(name.endswith("._chat.cell") for name in names)
    assert not names & {"httpx2", "cryptography"}


def test_the_command_line_sends_with_a_token_from_the_environment(home, monkeypatch):
    with Telegram() as service:
        monkeypatch.setenv("TELEGRAM_BOT_TOKEN", service.TOKEN)
        home.settings(f"cells: {{telegram_files: {{base_url: '{service.url}', allowed_recipients: [-5001]}}}}")
        home.write("workspace/report.pdf", CONTENT)

        run = home.cli("call", "telegram_files.send_file", "file_path=report.pdf", "chat_id=-5001")

    assert run.returncode == 0, run.stdout + run.stderr
    assert [(sent.to, sent.data) for sent in service.delivered] == [(service.group, CONTENT)]
