import os
import sys
import types

import pytest

from support import cell_source, own_tools

GO = "def _cmd_go(self): return 1"


def test_an_empty_folder_is_a_home_and_stays_clean(home):
    host = home.host()
    host.close()

    assert (host.version, host.errors()) == (1, [])
    assert [path.name for path in home.path.iterdir()] == [".cellhost"]


def test_several_cells_in_one_file_each_get_a_worker(home):
    pid = "def _cmd_go(self): return os.getpid()"
    hidden = "class _Hidden(BaseCell):\n    def _cmd_go(self): ...\n"
    home.write("components/pair.py", cell_source("one", pid, "import os") + cell_source("two", pid) + hidden)
    host = home.host()

    assert own_tools(host) == ["one", "two"]
    assert len({host.call("one")["result"], host.call("two")["result"], os.getpid()}) == 3


def test_a_package_with_relative_imports_a_re_export_and_data(home):
    home.write("components/kit/__init__.py", "from .inner.cell import Kit")
    home.write("components/kit/words.py", "WORD = 'hello'")
    home.write("components/kit/inner/data.txt", "-there")
    body = "def _cmd_go(self): return WORD + Path(__file__).with_name('data.txt').read_text()"
    home.write(
        "components/kit/inner/cell.py", cell_source("kit", body, "from pathlib import Path\nfrom ..words import WORD")
    )

    assert home.host().call("kit") == {"result": "hello-there"}


@pytest.mark.parametrize(
    "line",
    [
        "from ._base import Base",
        "from _base import Base",
        "from components._base import Base",
        "from . import _base; Base = _base.Base",
        "import components._base; Base = components._base.Base",
        "import _base as helper; Base = helper.Base",
    ],
)
@pytest.mark.parametrize("settings", ["", "sandbox: {whitelist: child}"], ids=["confined", "in the host"])
def test_a_cell_inherits_from_a_helper(home, line, settings):
    home.settings(settings)
    home.write("components/_words.py", "WORD = 'inherited'")
    home.write("components/_base.py", cell_source("base", "def _cmd_go(self): return WORD", "from ._words import WORD"))
    home.write("components/child.py", f"{line}\nclass Child(Base):\n    cell_name = 'child'")
    host = home.host()

    assert (own_tools(host), host.call("child")) == (["child"], {"result": "inherited"})


def test_a_package_reads_its_data_in_the_standard_ways(home):
    home.write("components/kit/data.txt", "text")
    body = "def _cmd_go(self): return [files(__package__).joinpath('data.txt').read_text(), "
    body += "len(get_data(__name__, 'data.txt'))]"
    home.write(
        "components/kit/__init__.py",
        cell_source("kit", body, "from importlib.resources import files\nfrom pkgutil import get_data"),
    )

    assert home.host().call("kit") == {"result": ["text", 4]}


def test_a_base_without_commands_is_never_built(home):
    base = cell_source("base", "def on_load(self): self.url = self.URL")
    home.write("components/skills.py", f"{base}\nclass Child(Base):\n    cell_name = URL = 'child'\n    {GO}")
    host = home.host()

    assert (own_tools(host), host.errors()) == (["child"], [])


def test_a_cell_named_like_a_module_still_gets_the_module(home):
    home.cell("csv", "def _cmd_go(self): return csv.QUOTE_ALL", "import csv")
    assert home.host().call("csv") == {"result": 1}


def test_symlinked_files_and_folders(home, tmp_path):
    (tmp_path / "real.py").write_text(cell_source("linked", GO))
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit" / "__init__.py").write_text(cell_source("kit", GO))
    (tmp_path / "kit" / "loop").symlink_to(tmp_path / "kit")
    (home.path / "components").mkdir()
    (home.path / "components" / "linked.py").symlink_to(tmp_path / "real.py")
    (home.path / "components" / "kit").symlink_to(tmp_path / "kit")
    host = home.host()

    assert host.call("linked") == host.call("kit") == {"result": 1}


def test_what_is_not_a_cell_is_never_run(home):
    for name in ("_draft.py", "plain.py", "skills/pdf/run.py", "notes.txt", ".hidden.py"):
        source = "" if name == "plain.py" else cell_source("draft", GO)
        home.write(f"components/{name}", f"{source}\nopen('ran', 'w')")
    os.mkfifo(home.path / "components" / "pipe.py")
    host = home.host()

    assert (own_tools(host), host.errors(), list(home.path.rglob("ran"))) == ([], [], [])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: ("# coding: gbk\n" + text).encode("gbk"),
    ],
    ids=["bom", "crlf", "tabs", "declared encoding"],
)
def test_files_as_people_save_them(home, save):
    home.write(
        "components/我的 tool.py", save(cell_source("hello", "def _cmd_go(self):\n    '问好'\n    return '你好'"))
    )
    host = home.host()

    assert host.call("hello") == {"result": "你好"}
    assert host.cells()["hello"].definition["function"]["description"] == "问好"


@pytest.mark.parametrize(
    ("source", "stage", "words"),
    [
        (cell_source("bad", GO, "x = 1\ndef broken(:"), "discover", "components/bad.py, line 2: SyntaxError"),
        (cell_source("bad", GO).encode("utf-16"), "discover", "Save the file as UTF-8"),
        (cell_source("bad", "x = 'é'").encode("latin-1"), "discover", "Save the file as UTF-8"),
        ("x = " + "(" * 5000, "discover", "components/bad.py, line 1"),
        ("#" * (6 << 20), "discover", "over the limit of 5 MB"),
        (cell_source("bad", GO, "import no_such_thing"), "import", "components/bad.py, line 1: ModuleNotFoundError"),
        (cell_source("bad", GO, "from ._broken import x"), "discover", "components/_broken.py, line 2: SyntaxError"),
        (cell_source("bad", GO, "import sys\nsys.exit(3)"), "import", "components/bad.py, line 2: It called exit(3)"),
        (cell_source("bad", GO, "import os\nos._exit(3)"), "import", "exited with status 3"),
        (cell_source("bad", GO, "import ctypes\nctypes.string_at(0)"), "import", "components/bad.py, line 2"),
        (cell_source("bad", GO, "x = 0\nwhile True: x += 1"), "import", "components/bad.py, line 2: Still loading"),
        (cell_source("bad", GO + "\ndef on_load(self): 1 / 0"), "init", "components/bad.py, line 7: ZeroDivisionError"),
        (cell_source("bad", GO + "\ndef __init__(self, x): ..."), "init", "missing 1 required"),
        (cell_source("bad", GO + "\nconcurrency = 0"), "describe", "concurrency"),
        (cell_source("bad", "def cmd_go(self): ..."), "describe", "_cmd_<name>"),
        (cell_source("bad", GO + "\ndef _cmd_run(self, command): ..."), "schema", "parameter named `command`"),
        (cell_source("bad", "def _cmd_go(text: str): ..."), "describe", "go needs `self`"),
        (cell_source("bad", GO, "import bad_helper.util"), "import", "may not be bad_helper"),
        ("class Bad:\n    def _cmd_go(self): ...", "import", "inherits from BaseCell"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_bad_cell_is_a_load_error_and_touches_nothing_else(home, source, stage, words):
    home.settings("sandbox: {grants: {bad: {timeout: 2}}}")
    home.write("components/_broken.py", "x = 1\ny = )")
    home.write("components/bad.py", source)
    home.cell("good", GO)
    host = home.host()

    [error] = host.errors()
    assert (error.source, error.stage) == ("components/bad.py", stage)
    assert words in error.message
    assert host.call("good") == {"result": 1}
    assert words in host.call("bad")["error"]


def test_one_bad_class_leaves_the_others_in_its_file(home):
    home.write("components/pair.py", cell_source("one", GO) + cell_source("two", GO + "\ndef on_load(self): 1 / 0"))
    host = home.host()

    assert (own_tools(host), len(host.errors()), host.call("one")) == (["one"], 1, {"result": 1})


def test_a_folder_of_cells_without_an_init_says_so(home):
    home.write("components/kit/cell.py", cell_source("kit", GO))
    assert "__init__.py" in home.host().errors()[0].message


@pytest.mark.parametrize("name", ["shell", "memory", "file", "component", "web_fetch"])
def test_reserved_names_name_both_sources(home, name):
    home.cell("mine", f"cell_name = {name!r}\n{GO}")
    host = home.host()

    [error] = host.errors()
    assert (error.stage, own_tools(host)) == ("register", [])
    assert "components/mine.py" in error.message
    assert f"built-in {name}" in error.message


def test_the_incumbent_keeps_a_name_until_it_goes(home):
    incumbent = home.cell("zebra", "cell_name = 'same'\ndef _cmd_go(self): return 'zebra'")
    host = home.host()
    home.cell("aardvark", "cell_name = 'same'\ndef _cmd_go(self): return 'aardvark'")
    host.reload()

    [error] = host.errors()
    assert (error.source, host.call("same")) == ("components/aardvark.py", {"result": "zebra"})
    assert "components/zebra.py" in error.message
    assert home.host().call("same") == {"result": "zebra"}
    incumbent.unlink()
    host.reload()
    assert (host.errors(), host.call("same")) == ([], {"result": "aardvark"})


def test_switching_cells_off(home):
    for name in ("one", "two", "three"):
        home.cell(name, GO, f"open('{name}', 'w')")
    text = "auto_enable: false\nenabled_components: [components.one.One, components.two.Two]\n"
    text += "disabled_components: [two, shell]"
    settings = home.settings(text)
    host = home.host()
    host.reload()

    assert own_tools(host) == ["one"]
    assert "shell" not in host.cells()
    assert not (home.path / "workspace" / "three").exists()
    assert settings.read_text() == text


@pytest.mark.parametrize("settings", ["", "sandbox: {whitelist: [components/old.py]}"], ids=["confined", "in the host"])
def test_celliums_import_path_never_shadows_a_programs_own_app(home, monkeypatch, settings):
    monkeypatch.setitem(sys.modules, "app", own := types.ModuleType("app"))
    home.settings(settings)
    home.write(
        "components/old.py",
        """
        from typing import Any, Dict
        from app.core.interface.base_cell import BaseCell

        class OldStyle(BaseCell):
            @property
            def cell_name(self) -> str:
                return "old"

            def _cmd_length(self, input_data: str = "", **kwargs) -> Dict[str, Any]:
                return {"success": True, "length": len(input_data), "session": kwargs["session_id"]}
        """,
    )

    assert home.host().call("old", {"input_data": "abc"}, session_id="s") == {
        "success": True,
        "length": 3,
        "session": "s",
    }
    assert [name for name in sys.modules if name.partition(".")[0] in ("app", "components")] == ["app"]
    assert sys.modules["app"] is own


def test_missing_credentials_name_what_is_missing(home, monkeypatch):
    home.cell("weather", f"credentials = {{'key': 'WEATHER_KEY'}}\n{GO}")
    monkeypatch.delenv("WEATHER_KEY", raising=False)
    assert "(or the WEATHER_KEY environment variable, with the grant" in home.host().call("weather")["error"]
    monkeypatch.setenv("WEATHER_KEY", "abc")

    error = home.host().call("weather")["error"]
    assert ("grant weather --env WEATHER_KEY" in error, "must set" in error) == (True, False)
    assert home.cli("grant", "weather", "--env", "WEATHER_KEY").returncode == 0
    assert home.host().call("weather") == {"result": 1}
