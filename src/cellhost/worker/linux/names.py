"""A worker's name server. It gives each name an address that stands for it, and asks no real server."""

import contextlib
import os
import struct
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address

from cellhost.records.hosts import LOCALHOST, HostRule, is_name

STAND_IN_ADDRESSES = IPv4Network("198.18.0.0/15")
"""Set aside for benchmarks, so no real server has one."""
GUARDED_ADDRESSES = IPv4Network("198.19.0.0/16")
"""Each stands for the same name as its like in the lower half, which is all that is given out."""
_HALF = GUARDED_ADDRESSES.num_addresses
is_own_resolver = False
"""Whether this process is a worker that gets those."""
_REMEMBERED = 4096
_HEADER = struct.Struct("!2sHHHHH")
_ANSWER, _NO_SUCH_NAME = 0x8580, 3
_ASKS_FOR_IPV4 = struct.pack("!HH", 1, 1)
_IPV4_RECORD = b"\xc0\x0c" + _ASKS_FOR_IPV4 + struct.pack("!IH", 0, 4)


def guarded(address: str) -> str:
    """What to connect to in place of an address that the toolkit's guard can't judge, since it stands for a name."""
    ip = ip_address(address)
    return str(GUARDED_ADDRESSES[int(ip) % _HALF]) if is_own_resolver and ip in STAND_IN_ADDRESSES else address


class Names:
    def __init__(self, rules: Sequence[HostRule]) -> None:
        self._rules = rules
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[IPv4Address | IPv6Address, str] = {}
        self._given = 0

    def reply(self, query: bytes) -> bytes:
        """The answer to a DNS query (RFC 1035). Raises `ValueError` for anything else."""
        labels, at = [], _HEADER.size
        while 0 < (length := int.from_bytes(query[at : at + 1])) < 64:
            labels.append(query[at + 1 : (at := at + 1 + length)])
        if length or len(query) < at + 5 or at > _HEADER.size + 255:
            raise ValueError("not a query")
        name, question = b".".join(labels).decode("latin-1").lower(), query[_HEADER.size : at + 5]
        if not is_name(name) or self._has_search_domain(name):
            return _HEADER.pack(query[:2], _ANSWER | _NO_SUCH_NAME, 1, 0, 0, 0) + question
        record = _IPV4_RECORD + self._address(name).packed if question.endswith(_ASKS_FOR_IPV4) else b""
        return _HEADER.pack(query[:2], _ANSWER, 1, bool(record), 0, 0) + question + record

    def of(self, address: IPv4Address | IPv6Address) -> list[str]:
        """What a worker may mean by an address. The first is what to ask the user for."""
        if address in STAND_IN_ADDRESSES and (name := self._names.get(STAND_IN_ADDRESSES[int(address) % _HALF])):
            return [name]
        listed: list[str] = []
        for words in _lines("/etc/hosts"):  # The worker reads this before it asks us.
            with contextlib.suppress(ValueError):
                listed += filter(is_name, words[1:]) if ip_address(words[0]) == address else []
        return [*["localhost"] * (str(address) in LOCALHOST), str(address), *listed]

    def _address(self, name: str) -> IPv4Address:
        address = self._addresses.pop(name, None)
        while address is None or self._names.setdefault(address, name) != name:
            self._given += 1
            address = STAND_IN_ADDRESSES[self._given % _HALF]
        self._addresses[name] = address
        if len(self._addresses) > _REMEMBERED:
            del self._names[self._addresses.pop(next(iter(self._addresses)))]
        return address

    def _has_search_domain(self, name: str) -> bool:
        """Whether the worker's resolver has added a domain of its own. Told no, it goes on to the name as written."""
        granted = {rule.host for rule in self._rules}
        lines = [words[1:] for words in _lines("/etc/resolv.conf") if words[0] in ("search", "domain")]
        for domain in lines[-1] if lines else [os.uname().nodename.lower().partition(".")[2]]:
            written = name.removesuffix(f".{domain.strip('.')}")
            if written != name and name not in granted and ("." in written or written in granted):
                return True
        return False


def _lines(path: str) -> list[list[str]]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return [words for line in file if (words := line.partition("#")[0].lower().split())]
    return []
