"""Sets up Ollama with a small model that can call tools, and serves it on loopback.

From tests/, `python -m real_model.ollama FOLDER` keeps it running, to try by hand. All that it makes stays in FOLDER.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from real_model.convert import convert

MODEL = "smol3"
_WEIGHTS = "HuggingFaceTB/SmolLM3-3B"


@contextmanager
def serving(folder):
    """Gives the base URL."""
    folder.mkdir(parents=True, exist_ok=True)
    program = _install(folder)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}

    def ollama(*arguments, check=False):
        return subprocess.run([program, *arguments], env=environment, cwd=folder, stdout=log, stderr=log, check=check)

    with (
        open(folder / "ollama.log", "w") as log,
        subprocess.Popen([program, "serve"], env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while ollama("list").returncode:
                assert server.poll() is None, f"Ollama stopped. See {log.name}."
                time.sleep(0.2)
            if ollama("show", MODEL).returncode:
                weights = folder / f"{MODEL}.gguf"
                convert(_download(folder / MODEL), weights)
                shutil.copy(Path(__file__).with_name("Modelfile"), folder)
                ollama("create", MODEL, "--file", "Modelfile", check=True)
                weights.unlink()  # Ollama keeps a copy.
            yield f"http://{address}/v1"
        finally:
            server.terminate()


def _install(folder):
    program = Path(shutil.which("ollama") or folder / "ollama" / "bin" / "ollama")
    if not program.exists():
        assert shutil.which("micromamba"), "Install ollama, or micromamba to fetch it from conda-forge."
        command = ["micromamba", "create", "-y", "-p", folder / "ollama", "-c", "conda-forge", "ollama=*=cpu*"]
        subprocess.run(command, check=True)
    return program


def _download(folder):
    snapshot_download(_WEIGHTS, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*", local_dir=folder)
    return folder


if __name__ == "__main__":
    with serving(Path(sys.argv[1]).resolve()) as base_url:
        input(f"Serving the model {MODEL} at {base_url}. Press Enter to stop. ")
