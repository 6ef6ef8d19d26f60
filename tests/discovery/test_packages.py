import pytest

from support import cell_source, wait_until

ERRORS = "[(error.source, error.stage, error.message) for error in host.errors()]"


def returning(name, value):
    return cell_source(name, f"def _cmd_go(self): return {value!r}")


def test_a_broken_entry_point_names_its_package_and_leaves_the_others(home, venv):
    files = {"kit/a.py": returning("a", 1), "kit/b.py": "\nimport missing", "kit/c.py": returning("c", 3)}
    venv.install("my-kit", files | {"kit/__init__.py": ""}, "[cellhost.cells]\na = kit.a:A\nb = kit.b:B\nc = kit.c")
    host = venv.host(home)

    assert host("[host.call('a'), host.call('c'), host.cells()['a'].confined]") == [{"result": 1}, {"result": 3}, True]
    [(source, stage, message)] = host(ERRORS)
    assert (source, stage) == ("my-kit:b", "import")
    assert "kit/b.py, line 2: ModuleNotFoundError" in message
    assert host("'kit' in sys.modules") is False


def test_install_upgrade_and_uninstall_need_no_restart(home, venv):
    host = venv.host(home, watch=True)
    old_style = returning("greet", 1).replace("cellhost", "app.core.interface.base_cell")

    venv.install("greet", {"greet.py": old_style}, "[cellhost.cells]\ngreet = greet:Greet")
    wait_until(lambda: host("host.call('greet')") == {"result": 1})
    venv.install("greet", {"greet.py": returning("greet", 2)}, "[cellhost.cells]\ngreet = greet:Greet", "2.0")
    wait_until(lambda: host("host.call('greet')") == {"result": 2})
    venv.pip("uninstall", "greet")
    wait_until(lambda: host("'greet' not in host.cells()"))
    assert host(ERRORS) == []


def test_installing_a_missing_import_fixes_a_cell(home, venv):
    home.cell("user", "def _cmd_go(self): return helper.VALUE", "import helper")
    host = venv.host(home, watch=True)
    venv.install("helper", {"helper.py": "VALUE = 5"})

    wait_until(lambda: host("host.call('user')") == {"result": 5})


def test_a_file_keeps_its_name_against_two_packages(home, venv):
    home.write("components/mine.py", returning("same", "file"))
    for name in ("first", "second"):
        venv.install(name, {f"{name}.py": returning("same", name)}, f"[cellhost.cells]\n{name} = {name}")
    host = venv.host(home)

    assert host("host.call('same')") == {"result": "file"}
    errors = host(ERRORS)
    assert [source for source, _, _ in errors] == ["first:first", "second:second"]
    assert all(source in message and "components/mine.py" in message for source, _, message in errors)


def test_two_sources_with_one_name_get_neither_rights_nor_config(home, venv):
    home.settings("sandbox: {whitelist: [twin]}\ncells: {twin: {colour: blue}}")
    body = "def _cmd_go(self): return dict(self.config)"
    home.write("components/twin.py", cell_source("one", body))
    host = venv.host(home)
    assert host("[host.call('one'), host.cells()['one'].confined]") == [{"colour": "blue"}, False]

    venv.install("other", {"other.py": cell_source("two", body)}, "[cellhost.cells]\ntwin = other")
    host("host.reload()")
    assert host("[[host.call(name), host.cells()[name].confined] for name in ('one', 'two')]") == [[{}, True]] * 2


def test_a_package_found_twice_is_one_tool(home, venv, monkeypatch):
    venv.install("greet", {"greet.py": returning("greet", 1)}, "[cellhost.cells]\ngreet = greet:Greet")
    (venv.path / "again").symlink_to(venv.site_packages)
    monkeypatch.setenv("PYTHONPATH", str(venv.path / "again"))
    host = venv.host(home)

    assert host(f"[host.call('greet'), {ERRORS}]") == [{"result": 1}, []]


@pytest.mark.parametrize("exact", ["false", "true"], ids=["path file", "import hook"])
def test_an_editable_install_reloads_and_hides_its_projects_secrets(home, venv, tmp_path, exact):
    project = tmp_path / "project"
    (project / "drafts").mkdir(parents=True)
    (project / ".env").write_text("KEY=secret")
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "drafts"\nversion = "1"\nentry-points."cellhost.cells".draft = "drafts:Draft"\n'
        f"[tool.hatch.build]\ndev-mode-exact = {exact}\n"
    )
    module = project / "drafts" / "__init__.py"
    module.write_text(returning("draft", 1))
    host = venv.host(home, watch=True)

    venv.pip("install", "-e", project)
    wait_until(lambda: host("host.call('draft')") == {"result": 1})
    module.write_text(cell_source("draft", f"def _cmd_go(self): return open({str(project / '.env')!r}).read()"))
    wait_until(lambda: host("host.call('draft')").get("error_type") == "denied")
