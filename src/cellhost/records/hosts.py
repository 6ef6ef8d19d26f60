"""The rules of a `hosts` grant, such as `api.example.com`, `*.example.org` or `localhost:5432`."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

DNS_PORT = 53
LOCALHOST = ("localhost", "127.0.0.1", "::1")
_WEB_PORTS = (80, 443)
_NAME = r"(?:[a-z0-9_-]{1,63}\.)*(?!(?:\d+|0x[0-9a-f]*)(?![a-z0-9_-]))[a-z0-9_-]{1,63}"
"""A resolver would read a name that ends in a number as an address."""
_RULE = rf"(?:((?:\*\.)?{_NAME})\.?|([\d.]+)|\[([0-9a-f:.]+)\])(?::(\d{{1,5}}))?"


class HostRule(NamedTuple):
    host: str
    """A name, `*.` and a name, an address, or `*` for all that there are."""
    ports: tuple[int, ...] | range

    @classmethod
    def parse(cls, text: str) -> Self:
        from ipaddress import ip_address

        if (found := re.fullmatch(_RULE, text.lower(), re.ASCII)) and 0 < int(found[4] or 1) < 1 << 16:
            ports = (int(found[4]),) if found[4] else _WEB_PORTS
            if ports == (DNS_PORT,):
                raise ValueError(f"{text} would have no effect, since the sandbox answers DNS itself.")
            try:
                return cls(found[1] or str(ip_address(found[2] or found[3])), ports)
            except ValueError:
                pass
        raise ValueError(
            f"{text!r} isn't a host. Write one as api.example.com, *.example.org, localhost:5432 or [::1]:8080."
        )

    def allows(self, host: str, port: int) -> bool:
        """`host` is in lower case, or an address in its usual form."""
        if self.host.startswith("*."):
            return port in self.ports and host.endswith(self.host[1:])
        return port in self.ports and self.host in (host, "*")


EVERY_HOST = HostRule("*", range(1, 1 << 16))


def rules_of(hosts: Iterable[str]) -> list[HostRule]:
    """The rules of a policy's `hosts`, where `*` may stand too."""
    return [EVERY_HOST if text == EVERY_HOST.host else HostRule.parse(text) for text in hosts]


def allowed(rules: Iterable[HostRule], host: str, port: int) -> bool:
    return any(rule.allows(host, port) for rule in rules)


def not_allowed(wanted: Iterable[str], hosts: Iterable[str]) -> tuple[str, ...]:
    """Those of the `wanted` rules that allow more than `hosts` do."""
    rules = rules_of(hosts)
    asked = ((text, HostRule.parse(text)) for text in wanted)
    return tuple(text for text, rule in asked if not all(allowed(rules, rule.host, port) for port in rule.ports))


def is_name(text: str) -> bool:
    return bool(re.fullmatch(_NAME, text, re.ASCII))


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
