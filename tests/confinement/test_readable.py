"""The home stays private wherever it lies, and Python's environment stays importable."""

import os
from contextlib import ExitStack

import pytest

from cellhost.records.settings import Settings
from cellhost.sandbox import readable
from cellhost.settings.places import protected_paths
from cellhost.system.files import contains
from support import Home
from support.confine import REFUSED, RUNNER, run

PRIVATE = (".env", "settings.yaml", ".cellhost/state", "components/other.py")


def furnish(home):
    for name in (*PRIVATE, "notes.txt"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("")


def allows(paths, file):
    return any(contains(os.path.realpath(path), os.path.realpath(file)) for path in paths)


@pytest.mark.parametrize("root", ["usr", "link-to-usr"])
def test_a_system_folder_that_holds_the_home_is_allowed_around_it(tmp_path, monkeypatch, root):
    furnish(home := tmp_path / "usr/src/app")
    (tmp_path / "usr/src/library").touch()
    (tmp_path / "link-to-usr").symlink_to("usr")
    monkeypatch.setattr(readable, "_SYSTEM", (str(tmp_path / root),))
    paths = readable.system_paths(str(home), [])
    assert allows(paths, tmp_path / "usr/src/library")
    assert not [name for name in (*PRIVATE, "notes.txt") if allows(paths, home / name)]


def test_a_private_file_that_is_a_link_into_the_system_is_left_out(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    furnish(system := tmp_path / "usr")
    (home / ".env").symlink_to(system / "notes.txt")
    monkeypatch.setattr(readable, "_SYSTEM", (str(system),))
    paths = readable.system_paths(str(home), [])
    assert allows(paths, system / "settings.yaml")
    assert not allows(paths, home / ".env")


def test_the_application_around_a_home_is_no_part_of_the_system(tmp_path, monkeypatch):
    system = tmp_path / "usr"
    for folder in ("src/app", "share/app"):
        furnish(system / folder)
    monkeypatch.setattr(readable, "_SYSTEM", (str(system),))
    monkeypatch.setattr(readable, "_PROJECTS", (str(system / "src"),))
    assert not allows(readable.system_paths(str(system / "share/app/home"), []), system / "share/app/.env")
    assert not allows(readable.system_paths(str(system / "src/app/home"), []), system / "src/app/notes.txt")
    monkeypatch.chdir(system / "src/app")
    paths = readable.system_paths(str(tmp_path / "home"), [])
    assert allows(paths, system / "share/app/notes.txt")
    assert not allows(paths, system / "src/app/notes.txt")


def test_private_settings_under_usr_are_left_out_as_in_etc(tmp_path, monkeypatch):
    furnish(settings := tmp_path / "usr/local/etc")
    (settings / "notes.txt").chmod(0o644)
    (settings / "key").touch(0o600)
    monkeypatch.setattr(readable, "_SYSTEM", (str(tmp_path / "usr"),))
    monkeypatch.setattr(readable, "_LOCAL_SETTINGS", (str(settings),))
    paths = readable.system_paths(str(tmp_path / "home"), [])
    assert allows(paths, settings / "notes.txt")
    assert not allows(paths, settings / "key")


def test_a_home_at_the_root_leaves_the_system_readable():
    assert {"/usr", "/etc/passwd"} <= {
        path for path in ("/usr", "/etc/passwd") if allows(readable.system_paths("/", []), path)
    }


def test_a_granted_folder_that_holds_the_home_leaves_out_its_private_files(tmp_path):
    furnish(home := tmp_path / "home")
    paths = list(readable.around(str(tmp_path), str(home), protected_paths(Settings(home=home))))
    assert allows(paths, home / "notes.txt")
    assert not [name for name in PRIVATE if allows(paths, home / name)]


def test_only_what_anyone_may_read_counts_as_world_readable(tmp_path):
    for name, mode in {"open/file": 0o644, "mixed/public": 0o644, "mixed/key": 0o640, "shut/file": 0o644}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).parent.chmod(0o750 if name.startswith("shut") else 0o755)
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    assert sorted(readable.world_readable(str(tmp_path))) == [str(tmp_path / "mixed/public"), str(tmp_path / "open")]


def test_a_home_on_the_import_path_gives_its_code_and_not_its_secrets(home, monkeypatch):
    home.write(".env", "KEY=1")
    home.write("keys.json", "{}")
    home.write("shared_code.py", "NUMBER = 40")
    home.write("shared_package/__init__.py", "NUMBER = 2")
    home.cell("runner", RUNNER)
    home.settings("")
    monkeypatch.syspath_prepend(home.path)
    code = f"""
    import importlib
    importlib.invalidate_caches()
    import shared_code, shared_package
    value = [shared_code.NUMBER + shared_package.NUMBER]
    value += [error_of(open, {str(home.path)!r} + "/" + name) for name in (".env", "keys.json", "settings.yaml")]
    """
    number, *errors = run(home.host(), code)
    assert (number, [error in REFUSED for error in errors]) == (42, [True] * 3)


def test_a_package_that_holds_the_home_can_be_imported(tmp_path, monkeypatch):
    with ExitStack() as exits:
        (path := tmp_path / "application/parts/tools").mkdir(parents=True)
        (tmp_path / "application/parts/numbers.py").write_text("NUMBER = 42")
        monkeypatch.syspath_prepend(tmp_path)
        home = Home(path, exits)
        home.cell("runner", RUNNER)
        notes = str(home.write("notes.txt", ""))
        code = f"from application.parts import numbers; value = numbers.NUMBER, error_of(open, {notes!r})"
        assert run(home.host(), code) in [[42, error] for error in REFUSED]


def test_a_cell_that_is_a_link_can_read_itself_and_not_its_neighbours(home, tmp_path):
    link = home.cell("runner", RUNNER)
    link.symlink_to(link.rename(tmp_path / "real.py"))
    (tmp_path / "neighbour").touch()
    code = f"value = [error_of(open, {str(link)!r}), error_of(open, {str(tmp_path / 'neighbour')!r})]"
    assert run(home.host(), code) in [[None, error] for error in REFUSED]
