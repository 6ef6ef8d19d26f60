"""A first cell. Try it: cellhost call hash_tool.md5 input_data=/etc/hostname"""

import hashlib
from pathlib import Path

from cellhost import BaseCell


class HashTool(BaseCell):
    """Computes the hash of a file."""

    cell_name = "hash_tool"

    def _cmd_md5(self, input_data: Path) -> dict[str, str]:
        """Compute a file's MD5.

        Args:
            input_data: The file's path.
        """
        return {"md5": _hash(input_data, "md5")}

    def _cmd_sha256(self, input_data: Path) -> dict[str, str]:
        """Compute a file's SHA-256.

        Args:
            input_data: The file's path.
        """
        return {"sha256": _hash(input_data, "sha256")}


def _hash(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
