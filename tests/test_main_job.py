import hashlib
import json
import shutil

from support import ROOT


def test_one_command_calls_a_real_cell_in_a_confined_worker(home):
    data = home.write("workspace/data.txt", "hello")
    secret = home.write(".env", "KEY=secret")
    (home.path / "components").mkdir()
    shutil.copy(ROOT / "components" / "hash_tool.py", home.path / "components")

    allowed = home.cli("call", "hash_tool.md5", f"input_data={data}")
    refused = home.cli("call", "hash_tool.md5", f"input_data={secret}")

    assert (allowed.returncode, json.loads(allowed.stdout)) == (0, {"md5": hashlib.md5(b"hello").hexdigest()})
    assert refused.returncode == 1
    assert "md5" not in json.loads(refused.stdout)
