"""Which addresses are refused. Nothing here makes a connection."""

from ipaddress import IPv4Address, IPv6Address
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost.toolkit.addresses import AddressRefused, Guard
from cellhost.toolkit.redaction import Redactor

PRIVATE = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.0.9 169.254.169.254 168.63.129.16 172.16.0.1
    172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff02::1 ff0e::1 2001:db8::1 2001::1 64:ff9b:1::808:808
    ::127.0.0.1 ::ffff:0:10.0.0.1
""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", PRIVATE)
def test_private(address):
    assert not Guard.is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "100.128.0.1", "2606:4700::1111", "64:ff9b::808:808"])
def test_public(address):
    assert Guard.is_public(address)


@given(st.ip_addresses(v=4) | st.sampled_from([IPv4Address(text) for text in PRIVATE if ":" not in text]))
def test_an_embedded_address_counts_as_itself(address):
    six_to_four = IPv6Address(b"\x20\x02" + address.packed + bytes(10))
    for form in (f"::ffff:{address}", f"64:ff9b::{address}", str(six_to_four)):
        assert Guard.is_public(form) == Guard.is_public(str(address))


def test_one_private_address_among_public_ones_is_refused():
    with pytest.raises(AddressRefused):
        Guard(resolver=lambda host: ["8.8.8.8", "10.0.0.1"]).resolve("mixed.test")


def test_allowing_some_allows_no_others():
    table = {"wiki.test.": ["192.168.0.2"], "in.test": ["10.1.2.3"], "out.test": ["10.2.0.1"]}
    guard = Guard(["Wiki.test", "10.1.0.0/16"], resolver=table.__getitem__)
    assert guard.resolve("wiki.test.") == ["192.168.0.2"]
    assert guard.resolve("in.test") == ["10.1.2.3"]
    with pytest.raises(AddressRefused):
        guard.resolve("out.test")


@given(st.text(st.characters(codec="utf-8", exclude_characters="<>"), min_size=1).map("key-9{}".format))
def test_a_secret_is_hidden_however_it_is_quoted(secret):
    for form in (secret, quote(secret), quote(quote(secret, safe=""), safe=""), quote_plus(secret)):
        assert Redactor(secret)(f"<{form}>") == "<[redacted]>"


def test_a_url_loses_its_login_and_query():
    text = "at 'https://me:p@ss@cdn.test/a/b?sig=1&x=2', twice"
    assert Redactor()(text) == "at 'https://[redacted]@cdn.test/a/b?[redacted]', twice"
