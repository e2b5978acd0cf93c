"""Which addresses a browser may visit. The rules do no I/O: the caller resolves host names."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

LOOPBACK = ("localhost", "127.0.0.1", "::1", "[::1]")
CONFIG_KEY = "browser_allowed_domains"
MAX_ENTRIES = 1_000

_ENTRY = re.compile(r"(\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[\da-f:.]+\])\.?(?::(\d{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class _Allowed:
    host: str
    port: int | None

    @classmethod
    def of(cls, text: str) -> "_Allowed":
        bare = re.sub(r"^https?://|/$", "", str(text).strip().lower())
        if not (found := _ENTRY.fullmatch(bare)):
            raise ValueError(f"{text!r:.100} is not like example.com, *.example.com or 10.0.0.5:80")
        return cls(_spelled(found[1]), int(found[2]) if found[2] else None)

    def covers(self, host: str, port: int) -> bool:
        parent = self.host.removeprefix("*.")
        is_below = host.endswith(f".{parent}") and literal(host) is None
        return self.port in (None, port) and (self.host in ("*", host) or is_below)


@dataclass(frozen=True)
class Rules:
    """The allow-list of domains and addresses."""

    entries: frozenset[_Allowed]
    own_port: int | None = None
    """The port on which the runtime itself listens."""

    @classmethod
    def of(cls, allowed: Iterable[str] | None, own_port: int | None = None) -> "Rules":
        """Parse an allow-list. None allows every public address. Raises ValueError if invalid."""
        if not isinstance(allowed, list | tuple | set | None) or len(allowed or ()) > MAX_ENTRIES:
            raise ValueError(f"it must be a list of up to {MAX_ENTRIES:,} domains")
        return cls(frozenset(map(_Allowed.of, ["*"] if allowed is None else allowed)), own_port)

    def name_refusal(self, host: str, port: int) -> str | None:
        """Return why a host is refused before its name is resolved, or None if it is allowed."""
        host = _spelled(host)
        is_covered = any(entry.covers(host, port) for entry in self.entries)
        return None if is_covered else f"{host}:{port} is not among the allowed domains"

    def address_refusal(self, host: str, port: int, address: Address) -> str | None:
        """Return why an allowed host may not resolve to this address, or None if it may."""
        host, address = _spelled(host), _unwrapped(address)
        if address.is_global and not address.is_multicast:
            return None
        is_here = address.is_loopback or address.is_unspecified
        # A name's owner can point it anywhere. So loopback and link-local addresses must be listed
        # as addresses, except that `localhost` also allows loopback.
        by_name = host == "localhost" if is_here else not address.is_link_local
        names = {str(address), host} if by_name else {str(address)}
        ports = {port} if port == self.own_port else {port, None}
        if any(entry.host in names and entry.port in ports for entry in self.entries):
            return None
        return f"{host}:{port} is a private address, and is not listed as one"


def origin_of(url: str) -> str:
    """Return a URL's scheme, host and port, in one spelling."""
    parts = urlsplit(url)
    usual = {"http": 80, "https": 443}.get(parts.scheme)
    port = f":{parts.port}" if parts.port not in (None, usual) else ""
    return f"{parts.scheme}://{_spelled(parts.hostname or '')}{port}"


def literal(host: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def _spelled(host: str) -> str:
    host = host.lower().strip("[]").rstrip(".")
    if address := literal(host):
        return str(address)
    with contextlib.suppress(UnicodeError):
        return host.encode("idna").decode()
    return host


def _unwrapped(address: Address) -> Address:
    """Return the IPv4 address inside an IPv6 address, if there is one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64 or 1 < int(address) < 2**32:
        return IPv4Address(int(address) % 2**32)
    return address.ipv4_mapped or address.sixtofour or address
