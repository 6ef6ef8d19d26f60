"""Resolves names, and tells public addresses from those of this machine and its private networks."""

import socket
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_NOT_PUBLIC = (
    ip_network("168.63.129.16/32"),  # Azure's host agent, which has a public number.
    ip_network("192.0.0.0/24"),  # Python's own table for these three differs between patch releases.
    ip_network("2001::/23"),
    ip_network("3fff::/20"),
)


def resolve(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet. An IPv6 form of an IPv4 address counts as that address."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if inner := IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour:
            ip = inner
        elif ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _NOT_PUBLIC)
