"""Where the user's packages come from. uv reads none of pip's settings, so they are passed on to it."""

import configparser
import os
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from cellhost.errors import CellhostError

_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_NO_INDEX")
_UV_KEYS = {"index", "index-url", "extra-index-url", "no-index"}
_YES = ("1", "y", "yes", "t", "true", "on")


def uv_options() -> tuple[list[str], dict[str, str]]:
    """The flags and the whole environment for uv. An address may hold a password, so none is in a flag."""
    if _uv_has_an_index():
        return [], dict(os.environ)
    pip = _pip_settings()
    links = (link if "://" in link else _absolute(link) for link in pip.get("find-links", "").split())
    variables = {
        "UV_DEFAULT_INDEX": _location(pip.get("index-url", "")),
        "UV_INDEX": " ".join(map(_location, pip.get("extra-index-url", "").split())),
        "UV_FIND_LINKS": ",".join(link for link in links if "://" in link or os.path.exists(link)),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": _location(pip.get("cert", "")),
        "SSL_CLIENT_CERT": _location(pip.get("client-cert", "")),
        "ALL_PROXY": pip.get("proxy", ""),
    }
    flags = ["--no-index"] if pip.get("no-index", "").lower() in _YES else []
    return flags, {name: value for name, value in variables.items() if value} | dict(os.environ)


def _uv_has_an_index() -> bool:
    if any(map(os.environ.get, _UV_VARIABLES)):
        return True
    user = os.environ.get("APPDATA") or os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = [*os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), os.environ.get("PROGRAMDATA", "/etc")]
    named = os.environ.get("UV_CONFIG_FILE")
    for file in [Path(named)] if named else [Path(folder, "uv", "uv.toml") for folder in (user, *system)]:
        with suppress(OSError, ValueError):  # uv reports a broken file itself.
            settings = tomllib.loads(file.read_text("utf-8"))
            if _UV_KEYS & {*settings, *settings.get("pip", ())}:
                return True
    return False


def _pip_settings() -> dict[str, str]:
    """As `pip install` sees them: `[global]`, then `[install]`, then the environment, the later winning."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError) as error:  # Its message would quote the line, password and all.
            raise CellhostError(f"{file} can't be read ({type(error).__name__}), so your index isn't known.") from None
        for section in sections.keys() & parser.sections():
            sections[section] |= {_key(name): value for name, value in parser.items(section)}
    variables = {_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_") and value}
    return sections["global"] | sections["install"] | variables


def _pip_files() -> Iterator[str]:
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    name, legacy = ("pip.ini", "~/pip") if sys.platform == "win32" else ("pip.conf", "~/.pip")
    folders = [*platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep), "/etc"]
    if not (named and os.path.exists(named)):
        folders += [legacy, "~/.config/pip"] if sys.platform == "darwin" else [legacy]
        folders.append(platformdirs.user_config_dir("pip", appauthor=False, roaming=True))
    yield from (os.path.join(os.path.expanduser(folder), name) for folder in (*folders, sys.prefix))
    if named:
        yield named


def _key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _location(text: str) -> str:
    return text if not text or "://" in text else _absolute(text)


def _absolute(path: str) -> str:
    """uv runs in another folder."""
    return os.path.abspath(os.path.expanduser(path))
