"""A worker's own /tmp, and what it was given of the host's."""

import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from cellhost.records.sources import Source
from cellhost.sandbox.forked import ForkServer
from cellhost.worker.linux.messages import SPARES
from support import Home, wait_until
from support.confine import RUNNER, run

pytestmark = pytest.mark.usefixtures("namespaces")


@pytest.fixture
def place():
    """A folder in /tmp itself, whatever TMPDIR says."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def home(place):
    (place / "home").mkdir()
    with ExitStack() as exits:
        home = Home(place / "home", exits)
        home.cell("runner", RUNNER)
        yield home


def test_grants_keep_their_paths_and_their_rights(home, place):
    (place / "read/write").mkdir(parents=True)
    (place / "read/file").write_text("kept")
    home.settings(f"sandbox: {{grants: {{runner: {{read: [{place}/read], write: [{place}/read/write]}}}}}}")
    code = f"""
    os.chdir({str(place)!r})
    value = [open("read/file").read(), *(error_of(open, name, "w") for name in ("read/write/new", "read/file", "new"))]
    """
    assert run(home.host(), code) == ["kept", None, "EROFS", "EROFS"]
    assert (place / "read/write/new").exists()


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("open('{place}/other/file')", "--read {place}/other/file"),
        ("open('{place}/other/file', 'a')", "--write {place}/other/file"),
        ("open('{place}/other/new', 'w')", "--write {place}/other"),
        ("import os; os.makedirs('{place}/other/new')", "--write {place}/other"),
        ("open('{place}/other/missing')", None),
        ("open('/tmp/missing/new', 'w')", None),
    ],
)
def test_a_file_of_the_hosts_that_seems_to_be_missing_has_a_remedy(home, place, code, remedy):
    (place / "other").mkdir()
    (place / "other/file").touch()
    result = home.host().call("runner", {"code": code.format(place=place)})
    assert result["error_type"] == ("denied" if remedy else "exception")
    assert not remedy or f"{remedy.format(place=place)} --home" in result["error"]


def test_a_link_in_its_own_tmp_makes_no_file_of_the_hosts_pass_for_its_own(home):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "file").touch(0o600)
        code = f"""
        from cellhost.worker.refused_paths import covered_folders
        os.symlink({folder!r}, {folder!r})
        value = error_of(os.chmod, {os.path.basename(folder)!r} + "/file", 0o777, dir_fd=covered_folders["/tmp"])
        """
        assert run(home.host(), code) == "EACCES"


def test_chmod_follows_a_link_to_where_it_leads_for_the_cell(home):
    code = """
    open("/tmp/own", "w"); os.symlink("/tmp/own", "link"); os.chmod("link", 0o751)
    value = os.stat("/tmp/own").st_mode & 0o777
    """
    assert run(home.host(), code) == 0o751


def test_a_grant_works_by_the_name_that_it_was_given(home, place):
    (place / "real").mkdir()
    (place / "link").symlink_to("real")
    home.settings(f"sandbox: {{grants: {{runner: {{write: [{place}/link]}}}}}}")
    run(home.host(), f"open('{place}/link/new', 'w')")
    assert (place / "real/new").exists()


def test_a_readable_folder_that_holds_the_temp_folder_leaves_it_writable(home, place, monkeypatch):
    (place / "around/temp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(place / "around/temp"))
    home.settings(f"sandbox: {{grants: {{runner: {{read: [{place}/around]}}}}}}")
    files = f"os.environ['TMPDIR'] + '/new', '/tmp/new', '{place}/around/new'"
    assert run(home.host(), f"value = [error_of(open, file, 'w') for file in ({files})]") == [None, None, "EROFS"]


def test_a_spare_forgets_system_paths_that_its_policy_lacks(home, place, monkeypatch):
    (place / "file").write_text("shown")
    source = Source(name="program", origin="program")
    with closing(home.host().open_sandbox(source)) as sandbox, ExitStack() as exits:
        exits.callback((server := ForkServer()).cellhost_close)
        monkeypatch.setattr(tempfile, "tempdir", str(place))
        usual, printed = sandbox._policy, []
        for policy in (replace(usual, system=(*usual.system, str(place / "file"))), usual):
            with server.cellhost_open_sandbox(source, policy).start_program(["cat", f"{place}/file"]) as program:
                printed.append(program.stdout.readall())
            wait_until(lambda: len(list(place.glob("cellhost-*/*/.tmp"))) >= SPARES)
    assert printed == [b"shown", b""]


def test_a_package_is_found_through_a_link(home, place, monkeypatch):
    (place / "site").mkdir()
    (place / "site/linked.py").write_text("NUMBER = 42")
    (place / "link").symlink_to("site")
    monkeypatch.syspath_prepend(place / "link")
    assert run(home.host(), "import linked; value = linked.NUMBER") == 42


def test_a_cell_that_may_read_all_of_a_place_sees_the_hosts(home):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        home.settings("sandbox: {grants: {runner: {read: [/dev/shm]}}}")
        assert os.path.basename(file.name) in run(home.host(), "value = os.listdir('/dev/shm')")


def test_in_a_crowd_of_loads_a_cell_may_use_tmp_as_it_is_imported(home):
    home.settings("sandbox: {max_workers: 1}")
    for number in range(6):
        home.cell(f"early{number}", RUNNER, header="open('/tmp/log', 'w').close()")
    assert home.host().errors() == []


def test_shell_says_what_a_command_lost_in_its_tmp(home, place):
    host = home.host()
    (place / "unseen").write_text("secret")

    def note(cmd):
        return host.call("shell", {"command": "run", "cmd": cmd}).get("note", "")

    assert "at /tmp/build, /tmp/report.csv are gone" in note("echo 1 > /tmp/report.csv; mkdir -p /tmp/build/out")
    assert note('echo 1 > /tmp/a; rm /tmp/a; echo 1 > "$TMPDIR/b"; echo 1 > kept') == ""
    assert note(f'ln -s {place} /tmp/link; cd "$TMPDIR"; mv .tmp moved; ln -s {place} .tmp') == ""


def test_a_file_that_a_caller_asks_for_in_tmp_is_not_lost_in_silence(home):
    home.cell("saver", "def _cmd_save(self, path: str): open(path or '/tmp/scratch', 'w').close()")
    host = home.host()

    def outcome(path):
        return host.call("saver", {"path": str(path)}).get("error_type")

    with tempfile.NamedTemporaryFile(dir="/tmp") as hosts:
        assert [outcome(path) for path in ("/tmp/report.csv", "/tmp/report.csv", hosts.name)] == ["denied"] * 3
    assert [outcome(path) for path in ("", "/tmp/scratch", home.path / "workspace/kept")] == [None] * 3
