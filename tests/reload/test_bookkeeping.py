import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from support import wait_until

GO = "def _cmd_go(self): return 1"


def enabled(home):
    file = home.path / "settings.yaml"
    return yaml.safe_load(file.read_text())["enabled_components"] if file.exists() else None


def test_cells_come_and_go_and_the_users_text_stays(home):
    before = (
        "# mine\nenabled_components:  # the list\n  - components.old.Old\n  - components.kept.Kept # why\n\ncells: {}\n"
    )
    settings = home.settings(before)
    home.cell("kept", GO)
    host = home.host(watch=True)
    home.cell("new", GO)

    wait_until(lambda: enabled(home) == ["components.kept.Kept", "components.new.New"])
    assert settings.read_text() == before.replace("  - components.old.Old\n", "").replace(
        "why\n", "why\n  - components.new.New\n"
    )
    home.write("components/kept.py", "broken(")
    (home.path / "components" / "new.py").unlink()
    wait_until(lambda: enabled(home) == ["components.kept.Kept"])
    assert host.call("kept")["result"] == 1


def test_two_hosts_on_one_home(home):
    home.settings("# mine\n")
    hosts = [home.host(), home.host()]

    def add(index):
        home.cell(f"cell{index}", GO)
        hosts[index % 2].reload()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(add, range(10)))

    assert sorted(enabled(home)) == [f"components.cell{index}.Cell{index}" for index in range(10)]
    assert (home.path / "settings.yaml").read_text().startswith("# mine\n")


def test_a_read_only_home_works(home):
    home.cell("one", GO)
    home.settings("# mine\n")
    # Root ignores file modes until it gives up the capability to.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", home.path], check=True)
    try:
        command = [*unprivileged, sys.executable, "-m", "cellhost", "--home", home.path, "call", "one"]
        done = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        pytest.skip("setpriv is needed to test this as root")
    finally:
        subprocess.run(["chmod", "-R", "u+w", home.path], check=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(path.name for path in home.path.iterdir()) == ["components", "settings.yaml"]


def test_settings_that_are_being_written_are_neither_applied_nor_replaced(home):
    settings = home.settings(text := "disabled_components: [shell]\n")
    host = home.host()
    home.cell("one", GO)
    with settings.open("w") as file:
        host.reload()
        assert "shell" not in host.cells()
        file.write(text)
    host.reload()

    assert settings.read_text().startswith(text)
    assert (enabled(home), host.errors()) == (["components.one.One"], [])
