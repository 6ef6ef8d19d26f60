"""Copies a stranger's folder or archive into a private folder, as plain files and within limits."""

import gzip
import io
import os
import stat
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePath, PureWindowsPath
from typing import IO, BinaryIO

from cellhost import CallError
from cellhost.toolkit.paths import Root

_MAX_MB = 100
_MAX_ENTRIES = 5000
_MAX_DEPTH = 32
_MAX_HEADER_BYTES = 2_000_000
_CHUNK_BYTES = 1 << 18
_END_RECORD = b"PK\x05\x06"
_MAX_END_RECORD_BYTES = 22 + 0xFFFF
_SEE_ZIP64 = 0xFFFF
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, OSError, EOFError, OverflowError, ValueError, RuntimeError)


def copy_folder(workspace: Root, path: str, target: Path) -> None:
    """Symlinks are left out."""
    top = workspace.resolve(path)
    writer = _Writer(target)
    for file in workspace.walk(top, skip=_is_litter, strict=True):
        if destination := writer.admit(str(PurePath(file).relative_to(top))):
            with workspace.open(file) as content:
                writer.write(destination, content, os.fstat(content.fileno()).st_mode)


def unpack_archive(workspace: Root, path: str, target: Path) -> None:
    """The content says what kind it is, so a .skill file is just a zip."""
    with workspace.open(path) as file, tempfile.TemporaryFile(dir=target.parent) as copy:
        try:
            magic = file.read(4)
            file.seek(0)
            _Writer(target).copy(gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file, copy)
            copy.seek(0)
            unpack = _unzip if magic in (b"PK\x03\x04", _END_RECORD) else _untar
            unpack(_SmallReads(io.FileIO(copy.fileno(), closefd=False)), _Writer(target))
        except _DAMAGE as error:
            message = f"{path} can't be unpacked: {error}. Give a whole .zip, .skill, .tar or .tar.gz with UTF-8 names."
            raise CallError("invalid_arguments", message) from None


def _unzip(file: BinaryIO, writer: "_Writer") -> None:
    with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
        _check_count(file, len(archive.infolist()))
        for member in archive.infolist():
            mode = member.external_attr >> 16
            destination = writer.admit(member.filename, stat.S_IFMT(mode) in (0, stat.S_IFREG, stat.S_IFDIR))
            if destination and not member.filename.endswith(("/", "\\")):
                # zipfile inflates the other methods without bound, whatever size is asked for.
                if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise _refusal(member.filename, "has a password or an unusual compression. Zip it plainly")
                with archive.open(member) as content:
                    writer.write(destination, content, mode)
            else:  # Opening compares the two copies of its name, and damage can make a file's look like a folder's.
                archive.open(member).close()


def _check_count(file: BinaryIO, found: int) -> None:
    """zipfile ignores the count in the end record, so one damaged length can hide the members after it."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_END_RECORD_BYTES))
    record = file.read().rpartition(_END_RECORD)[2]
    if (stated := int.from_bytes(record[6:8], "little")) not in (found, _SEE_ZIP64):
        raise zipfile.BadZipFile(f"it should have {stated} entries, and has {found}")


def _untar(file: BinaryIO, writer: "_Writer") -> None:
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="strict") as archive:
        for member in archive:
            destination = writer.admit(member.name, member.isfile() or member.isdir())
            if destination and (content := archive.extractfile(member)):
                writer.write(destination, content, member.mode)
        # tarfile takes a cut or damaged header for the end, where a whole archive has nothing but zeros.
        file.seek(archive.offset)
        rest = file.read()
        if len(rest) < tarfile.BLOCKSIZE or rest.count(0) < len(rest):
            raise tarfile.ReadError("it ends too early")


class _SmallReads(io.BufferedReader):
    """zipfile and tarfile read a list of members, or a header, into memory at whatever size it claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_HEADER_BYTES:
            raise CallError("too_large", f"The archive's headers are over the limit of {_MAX_HEADER_BYTES:,} bytes.")
        return super().read(size)


class _Writer:
    """Counts the bytes that really arrive, never what an archive says of itself."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._entries = 0
        self._bytes = 0

    def admit(self, name: str, is_plain: bool = True) -> Path | None:
        """Where an entry belongs, or None if it is to be left out."""
        self._entries += 1
        if self._entries > _MAX_ENTRIES:
            raise CallError("too_large", f"One install takes at most {_MAX_ENTRIES:,} files and folders. Split it.")
        path = PureWindowsPath(name)  # Windows tools write backslashes into archives.
        if path.anchor or ".." in path.parts:
            raise _refusal(name, "leads outside the skill's folder")
        if len(path.parts) > _MAX_DEPTH:
            raise _refusal(name, f"lies more than {_MAX_DEPTH} folders deep")
        if any(map(_is_litter, path.parts)):
            return None
        if not is_plain:
            raise _refusal(name, "is a link or a device. A skill holds plain files only")
        return self._folder.joinpath(*path.parts)

    def write(self, destination: Path, content: IO[bytes], mode: int) -> None:
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.touch(0o777 if mode & stat.S_IXUSR else 0o666, exist_ok=False)
        except (FileExistsError, NotADirectoryError):
            raise _refusal(str(destination.relative_to(self._folder)), "clashes with another entry") from None
        with destination.open("wb") as file:
            self.copy(content, file)

    def copy(self, source: IO[bytes] | gzip.GzipFile, target: IO[bytes]) -> None:
        while chunk := source.read(_CHUNK_BYTES):
            self._bytes += len(chunk)
            if self._bytes > _MAX_MB * 1_000_000:
                raise CallError("too_large", f"One install takes at most {_MAX_MB} MB once unpacked. Split it.")
            target.write(chunk)


def _is_litter(name: str) -> bool:
    return name in ("__MACOSX", "__pycache__", ".DS_Store", ".git") or name.startswith("._")


def _refusal(name: str, reason: str) -> CallError:
    return CallError("invalid_arguments", f"Nothing was installed: {name[:200]!r} {reason}.")
