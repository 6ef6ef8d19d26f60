"""Real packages, in a real virtual environment, with a host running in it."""

import json
import site
import subprocess
import venv
import zipfile
from textwrap import dedent

from uv import find_uv_bin

_DRIVER = """
import json, sys
from cellhost import Host
with Host(sys.argv[1], watch=sys.argv[2] == "True") as host:
    for line in sys.stdin:
        print(json.dumps(eval(line), default=str), flush=True)
"""


def build_wheel(folder, name, files, entry_points="", version="1.0"):
    stem = f"{name.replace('-', '_')}-{version}"
    files = {path: dedent(text) for path, text in files.items()} | {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/entry_points.txt": dedent(entry_points),
    }
    record = f"{stem}.dist-info/RECORD"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for member, text in (files | {record: "".join(f"{member},,\n" for member in [*files, record])}).items():
            wheel.writestr(member, text)
    return path


class Venv:
    """A throwaway environment that also sees the packages of the one that runs the tests."""

    def __init__(self, path, exits):
        self.path = path
        self._exits = exits
        venv.create(path, symlinks=True)
        self.python = str(path / "bin" / "python")
        [self.site_packages] = path.glob("lib/python*/site-packages")
        outer = "; ".join(f"site.addsitedir({folder!r})" for folder in site.getsitepackages())
        (self.site_packages / "outer.pth").write_text(f"import site; {outer}\n")

    def pip(self, action, *arguments):
        options = ["--offline", "--no-deps", "--no-build-isolation"] if action == "install" else []
        command = [find_uv_bin(), "pip", action, "--python", self.python, *options, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def install(self, name, files, entry_points="", version="1.0"):
        self.pip("install", build_wheel(self.path.parent / "wheels", name, files, entry_points, version))

    def host(self, home, watch=False):
        """Start a host here. Gives a function that evaluates an expression beside it."""
        command = [self.python, "-c", _DRIVER, str(home.path), str(watch)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=home.path)
        self._exits.enter_context(process)

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        evaluate("host.version")
        return evaluate
