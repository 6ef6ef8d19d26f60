import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cellhost import AgentLoop, CallError
from cellhost.testing.model import ScriptedModel, tool_call
from support import cell_source, wait_until
from support.built_ins import only_built_ins
from support.packages import build_wheel

_built_ins = only_built_ins()
VERSION = "def _cmd_go(self): return sample.VERSION"


def header(*requirements):
    return f"# /// script\n# dependencies = {list(requirements)!r}\n# ///\nimport sample"


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        build_wheel(tmp_path / "index", "sample", {"sample.py": f"VERSION = {version!r}"}, version=version)
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / "uv.toml").write_text(f"no-index = true\nfind-links = [{str(tmp_path / 'index')!r}]")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "config" / "uv.toml"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    return tmp_path / "index"


def test_two_cells_use_two_versions_after_approval(home):
    home.cell("old", VERSION, header("sample==1.0", "cellhost"))
    home.write("components/new.py", home.cell("new", VERSION, header("sample>1")).read_bytes().replace(b"\n", b"\r\n"))
    asked = []
    host = home.host(approve=lambda approval: asked.append(approval.question) or True)

    assert (host.call("old"), host.call("new")) == ({"result": "1.0"}, {"result": "2.0"})
    assert "components/old.py needs these packages: sample==1.0. Install them for it?" in asked
    assert home.host().call("old") == {"result": "1.0"}


def test_without_approval_nothing_is_installed_and_the_error_has_the_command(home):
    home.cell("cell", VERSION, header("sample"))
    host = home.host()

    [error] = host.errors()
    assert (error.stage, list(home.path.rglob("sample.py"))) == ("install", [])
    assert "cellhost install cell" in error.message
    done = home.cli("install", "cell")
    assert (done.returncode, "+ sample==2.0" in done.stderr) == (0, True)
    host.reload()
    assert host.call("cell") == {"result": "2.0"}


def test_a_running_host_notices_an_install(home):
    home.cell("cell", VERSION, header("sample"))
    host = home.host(watch=True)
    home.cli("install", "cell")

    wait_until(lambda: host.call("cell") == {"result": "2.0"})


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_install_ends_with_its_host(home, tmp_path, monkeypatch, ending):
    home.cell("cell", VERSION, header("sample"))
    for name in ("UV_OFFLINE", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_NO_INDEX", "UV_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    start = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); from cellhost.cli import main; main()"
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "600")
    with socket.create_server(("127.0.0.1", 0)) as silent_index:
        url = f"http://127.0.0.1:{silent_index.getsockname()[1]}"
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        (tmp_path / "config" / "uv.toml").write_text("")
        silent_index.settimeout(60)
        with subprocess.Popen([sys.executable, "-c", start, "--home", home.path, "install", "cell"]) as host:
            try:
                request = silent_index.accept()[0]
                request.recv(1, socket.MSG_PEEK)
            finally:
                host.send_signal(ending)
        with request, request.makefile("rb") as stream:
            request.settimeout(20)
            assert stream.read().startswith(b"GET /sample/")  # It ends when uv does.


def test_a_cell_cant_change_its_packages(home):
    home.cell("cell", "def _cmd_go(self): open(sample.__file__, 'a')", header("sample"))
    assert home.host(approve=lambda approval: approval.kind == "install").call("cell")["error_type"] == "denied"


def test_a_package_with_no_wheel_is_never_built(home, index, tmp_path):
    (setup := tmp_path / "setup.py").write_text(f"open({str(tmp_path / 'built')!r}, 'w')")
    with tarfile.open(index / "unbuilt-1.0.tar.gz", "w:gz") as archive:
        archive.add(setup, "unbuilt-1.0/setup.py")
    home.cell("cell", VERSION, header("unbuilt"))

    [error] = home.host(approve=lambda approval: True).errors()
    assert "from wheels" in error.message
    assert not (tmp_path / "built").exists()
    assert list((home.path / ".cellhost" / "packages").iterdir()) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (header("--index-url=x"), "can't be used"),
        (header("sample @ file:///nowhere"), "only an index's packages"),
        (header("local.whl"), "only an index's packages"),
        ("# /// script\n# dependencies = [\n# ///", "line 1"),
        ("# /// script\n# dependencies = []", "isn't closed"),
        ("# /// script\n# requires-python = '<3'\n# ///", "needs Python <3"),
    ],
)
def test_a_bad_header_is_a_load_error_and_asks_nobody(home, text, words):
    home.cell("cell", VERSION, text)
    asked = []

    assert words in home.host(approve=asked.append).errors()[0].message
    assert asked == []


def test_an_undeclared_import_says_how_to_declare_it(home):
    home.cell("cell", VERSION, "import sample")
    assert '# /// script\n# dependencies = ["NAME"]\n# ///' in home.host().errors()[0].message


def save(host, **options):
    arguments = {
        "command": "write",
        "path": "components/cell.py",
        "content": cell_source("cell", VERSION, header("sample")),
    }
    return host.call("file", arguments, **options)


def refuse_to_ask(approval):
    raise CallError("denied", "Nobody is here.")


@pytest.mark.parametrize(
    ("approve", "loaded"), [(lambda _: True, True), (lambda _: False, False), (refuse_to_ask, False)]
)
def test_the_call_that_saves_a_cell_is_the_one_that_is_asked(home, approve, loaded):
    home.write("components/_unused.py", "")
    hosts_questions = []
    host = home.host(watch=True, approve=hosts_questions.append)

    assert save(host, approve=approve)["loaded"] == loaded
    home.cell("later", "def _cmd_go(self): ...")
    wait_until(lambda: "later" in host.cells())
    assert hosts_questions == []


def test_a_loops_approver_is_asked_about_a_cell_that_its_model_writes(home):
    source = cell_source("cell", VERSION, header("sample"))
    script = [tool_call("file", command="write", path="components/cell.py", content=source), tool_call("cell"), "Done."]
    host = home.host(watch=True, approve=lambda approval: False)
    with ScriptedModel(*script) as model:
        AgentLoop(host, "scripted", client=model.client(), approve=lambda approval: True).run("Go.")

    assert model.results[-1] == {"result": "2.0"}


def test_a_call_that_passes_leaves_the_question_to_the_host(home):
    assert save(home.host(approve=lambda approval: True), approve=lambda approval: None)["loaded"]


def test_a_call_to_a_cell_that_waits_for_packages_asks_its_approver(home):
    home.cell("cell", VERSION, header("sample"))
    host = home.host()

    assert host.call("cell", approve=lambda _: True, allowed_tools=["file"])["error_type"] == "unknown_tool"
    assert host.call("cell", approve=lambda approval: approval.kind == "install") == {"result": "2.0"}


def test_a_question_holds_up_no_other_save_and_a_no_is_remembered(home):
    asked, answered = [], threading.Event()
    host = home.host(watch=True, approve=lambda approval: asked.append(approval) or not answered.wait(20))
    home.cell("cell", VERSION, header("sample"))
    wait_until(lambda: asked)
    home.cell("other", "def _cmd_go(self): ...")
    wait_until(lambda: "other" in host.cells())
    answered.set()
    home.cell("cell", f"{VERSION}  # Edited.", header("sample"))
    host.reload()

    assert (len(asked), "cell" in host.cells()) == (1, False)


@pytest.fixture
def served_index(index, tmp_path, monkeypatch):
    """The address of an index on loopback, for a user who has told uv nothing. Any other address leads nowhere."""
    shutil.copytree(index, tmp_path / "site" / "simple" / "sample")
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) and name != "UV_CACHE_DIR"]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield address
        server.shutdown()


@pytest.mark.parametrize(
    ("file", "variables"),
    [
        ("[global]\nindex-url = {url}/simple", {}),
        ("\ufeff[global]\r\nindex-url = {url}/none\r\n[install]\r\nindex_url = {url}/simple\r\n", {}),
        ("[install]\nindex-url = {url}/none\nextra-index-url =\n  {url}/other\n  {url}/simple", {}),
        ("[install]\nindex-url = {url}/none", {"PIP_INDEX_URL": "{url}/simple"}),
        ("", {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "{url}/simple/sample/ /no/such/folder"}),
        ("[install]\nindex-url = {url}/none", {"UV_DEFAULT_INDEX": "{url}/simple"}),
    ],
)
def test_packages_come_from_the_users_index(home, served_index, tmp_path, monkeypatch, file, variables):
    (folder := tmp_path / "user" / "pip").mkdir(parents=True)
    (folder / "pip.conf").write_text(file.format(url=served_index), "utf-8")
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(url=served_index))
    home.cell("cell", VERSION, header("sample"))

    assert home.host(approve=lambda approval: True).call("cell") == {"result": "2.0"}


def test_a_pip_conf_that_cant_be_read_stops_the_install(home, served_index, tmp_path, monkeypatch):
    (file := tmp_path / "pip.conf").write_text("index-url = http://ada:hunter2@127.0.0.1/")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(file))
    home.cell("cell", VERSION, header("sample"))

    [error] = home.host(approve=lambda approval: True).errors()
    assert (f"{file} can't be read" in error.message, "hunter2" in error.message) == (True, False)
