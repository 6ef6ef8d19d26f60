"""Keeps URLs that a model or a stranger chose away from this machine and its private networks."""

from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from cellhost.errors import CallError
from cellhost.system.addresses import is_public, resolve
from cellhost.worker.linux import names


class AddressRefused(CallError):
    """The guard stopped a connection before it was made."""

    def __init__(self, message: str) -> None:
        super().__init__("denied", message)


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
        resolver: Callable[[str], Sequence[str]] = resolve,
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
        if self.allows_all or _canonical(host) in self._hosts:
            return addresses
        if all(map(self._allows, addresses)):
            return list(map(names.guarded, addresses))
        raise AddressRefused(
            f"{host} is a private or local address, so it was not contacted. "
            f"The user can allow it with `{self._setting}` in settings.yaml."
        )

    is_public = staticmethod(is_public)

    def _allows(self, address: str) -> bool:
        # In a confined cell, the host's proxy makes this check of the address that a stand-in leads to.
        networks = [*self._networks, *[names.STAND_IN_ADDRESSES] * names.is_own_resolver]
        return self.is_public(address) or any(ip_address(address) in network for network in networks)


def _canonical(host: str) -> str:
    return host.lower().removesuffix(".")
