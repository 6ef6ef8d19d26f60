"""Keeps URLs that a model or a stranger chose away from this machine and its private networks."""

import socket
from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from cellhost.errors import CallError

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_NOT_PUBLIC = (
    ip_network("168.63.129.16/32"),  # Azure's host agent, which has a public number.
    ip_network("192.0.0.0/24"),  # Python's own table for these three differs between patch releases.
    ip_network("2001::/23"),
    ip_network("3fff::/20"),
)


class AddressRefused(CallError):
    """The guard stopped a connection before it was made."""

    def __init__(self, message: str) -> None:
        super().__init__("denied", message)


def _system_resolver(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class Guard:
    """Resolves a host once and says which addresses may be connected to. Connect to those, never to the name.

    Args:
        allow_private: True for every private address, or the host names, addresses and networks that are allowed.
        setting: Where the user sets `allow_private`, for the refusal's message.
        resolver: Gives a host's addresses, or raises `OSError`.
    """

    def __init__(
        self,
        allow_private: bool | Iterable[str] = False,
        *,
        setting: str = "allow_private",
        resolver: Callable[[str], Sequence[str]] = _system_resolver,
    ) -> None:
        self.allows_all = allow_private is True
        self._setting = setting
        self._resolver = resolver
        self._hosts: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in () if isinstance(allow_private, bool) else allow_private:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                self._hosts.add(_canonical(entry))

    def resolve(self, host: str) -> list[str]:
        """The host's addresses. Raises `AddressRefused` if any is off limits, and `OSError` if there are none."""
        try:
            addresses = list(dict.fromkeys(self._resolver(host)))
        except UnicodeError:
            addresses = []
        if not addresses:
            raise OSError(f"{host} has no address")
        if self.allows_all or _canonical(host) in self._hosts or all(map(self._allows, addresses)):
            return addresses
        raise AddressRefused(
            f"{host} is a private or local address, so it was not contacted. "
            f"The user can allow it with `{self._setting}` in settings.yaml."
        )

    @staticmethod
    def is_public(address: str) -> bool:
        """Whether an IP address is on the open internet. An IPv6 form of an IPv4 address counts as that address."""
        ip = ip_address(address)
        if isinstance(ip, IPv6Address):
            if inner := IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour:
                ip = inner
            elif ip not in _GLOBAL_UNICAST:
                return False
        return ip.is_global and not ip.is_multicast and not any(ip in network for network in _NOT_PUBLIC)

    def _allows(self, address: str) -> bool:
        return self.is_public(address) or any(ip_address(address) in network for network in self._networks)


def _canonical(host: str) -> str:
    return host.lower().removesuffix(".")
