"""Copies a stranger's folder or archive into a private folder, as plain files and within limits."""

import gzip
import io
import os
import posixpath
import stat
import tarfile
import tempfile
import zipfile
import zlib
from contextlib import suppress
from typing import BinaryIO

from cellhost import CallError
from cellhost.toolkit.paths import Root

from .tree import Tree, refusal

_MAX_HEADER_BYTES = 2_000_000
_MAX_LINK_BYTES = 4096
_END_RECORD = b"PK\x05\x06"
_MAX_END_RECORD_BYTES = 22 + 0xFFFF
_SEE_ZIP64 = 0xFFFF
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, OSError, EOFError, OverflowError, ValueError, RuntimeError)


def copy_folder(workspace: Root, path: str, tree: Tree) -> None:
    top = workspace.resolve(path)
    pending = [top]
    for folder in pending:
        for name, status in workspace.entries(folder).items():
            source = folder / name
            if not (destination := tree.admit(str(source.relative_to(top)))):
                continue
            if stat.S_ISDIR(status.st_mode):
                pending.append(source)
            elif stat.S_ISREG(status.st_mode):
                with workspace.open(source) as content:
                    tree.write(destination, content, status.st_mode)
            else:
                tree.leave_out(destination, f"it is neither a file nor a link to something in {path}")
                with suppress(CallError, ValueError):
                    if stat.S_ISLNK(status.st_mode):
                        tree.add_link(destination, str(workspace.resolve(source).relative_to(top)))


def unpack_archive(workspace: Root, path: str, tree: Tree) -> None:
    """The content says what kind it is, so a .skill file is just a zip."""
    with workspace.open(path) as file, tempfile.TemporaryFile(dir=tree.folder.parent) as copy:
        try:
            magic = file.read(4)
            file.seek(0)
            Tree(tree.folder).copy(gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file, copy)
            copy.seek(0)
            unpack = _unzip if magic in (b"PK\x03\x04", _END_RECORD) else _untar
            unpack(_SmallReads(io.FileIO(copy.fileno(), closefd=False)), tree)
        except _DAMAGE as error:
            message = f"{path} can't be unpacked: {error}. Give a whole .zip, .skill, .tar or .tar.gz with UTF-8 names."
            raise CallError("invalid_arguments", message) from None


def _unzip(file: BinaryIO, tree: Tree) -> None:
    with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
        _check_count(file, len(archive.infolist()))
        for member in archive.infolist():
            mode = member.external_attr >> 16
            destination = tree.admit(member.filename)
            if destination and not member.filename.endswith(("/", "\\")):
                # zipfile inflates the other methods without bound, whatever size is asked for.
                if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise refusal(member.filename, "has a password or an unusual compression. Zip it plainly")
                with archive.open(member) as content:
                    if stat.S_IFMT(mode) in (0, stat.S_IFREG, stat.S_IFDIR):
                        tree.write(destination, content, mode)
                    elif stat.S_ISLNK(mode):
                        tree.add_link(destination, _from_top(member.filename, content.read(_MAX_LINK_BYTES).decode()))
                    else:
                        tree.add_link(destination, None)
            else:  # Opening compares the two copies of its name, and damage can make a file's look like a folder's.
                archive.open(member).close()


def _check_count(file: BinaryIO, found: int) -> None:
    """zipfile ignores the count in the end record, so one damaged length can hide the members after it."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_END_RECORD_BYTES))
    record = file.read().rpartition(_END_RECORD)[2]
    if (stated := int.from_bytes(record[6:8], "little")) not in (found, _SEE_ZIP64):
        raise zipfile.BadZipFile(f"it should have {stated} entries, and has {found}")


def _untar(file: BinaryIO, tree: Tree) -> None:
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="strict") as archive:
        for member in archive:
            if not (destination := tree.admit(member.name)) or member.isdir():
                continue
            if member.isfile() and (content := archive.extractfile(member)):
                tree.write(destination, content, member.mode)
            elif member.issym():
                tree.add_link(destination, _from_top(member.name, member.linkname))
            else:
                tree.add_link(destination, member.linkname if member.islnk() else None)
        # tarfile takes a cut or damaged header for the end, where a whole archive has nothing but zeros.
        file.seek(archive.offset)
        rest = file.read()
        if len(rest) < tarfile.BLOCKSIZE or rest.count(0) < len(rest):
            raise tarfile.ReadError("it ends too early")


def _from_top(link: str, target: str) -> str:
    return posixpath.join(posixpath.dirname(link), target)


class _SmallReads(io.BufferedReader):
    """zipfile and tarfile read a list of members, or a header, into memory at whatever size it claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_HEADER_BYTES:
            raise CallError("too_large", f"The archive's headers are over the limit of {_MAX_HEADER_BYTES:,} bytes.")
        return super().read(size)
