import tarfile

import pytest

from support import wait_until
from support.packages import build_wheel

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
