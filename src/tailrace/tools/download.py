"""Fetches a URL that a client chose, without letting the client reach the server's own network."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

import aiohttp
from yarl import URL

from tailrace.errors import InvalidRequest, TooLarge
from tailrace.proxies import certificates

Network = IPv4Network | IPv6Network
MAX_REDIRECTS = 5

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Special in ways that `ipaddress` does not know of in every Python. The last is Azure's host.
_NOT_PUBLIC = IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32")


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """An IPv6 address that stands for an IPv4 one is judged as that one."""
    if isinstance(address, IPv4Address):
        special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
        return address.is_global and not special
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if inner := address.ipv4_mapped or address.sixtofour:
        return is_public(inner)
    return address.is_global and address in _GLOBAL_UNICAST


class _Guard:
    """Makes every socket, so it sees the real address: after DNS, and after each redirect."""

    def __init__(self, allowed: Sequence[Network]) -> None:
        self._allowed = allowed
        self.refused = False

    def __call__(self, info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, (host, *_) = info
        address = ip_address(host)
        if not (is_public(address) or any(address in network for network in self._allowed)):
            self.refused = True
            raise PermissionError
        return socket.socket(family, kind, protocol)


async def download(
    url: str, *, max_bytes: int, seconds: float, allowed: Sequence[Network] = ()
) -> tuple[str, bytes]:
    """The file's name and content. `allowed` are networks that need not be public."""
    target, guard = _parsed(url), _Guard(allowed)
    shown = target.with_user(None).with_query(None).with_fragment(None)
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=guard, ssl=certificates()),
                timeout=aiohttp.ClientTimeout(total=seconds),
                headers={"User-Agent": "Tailrace"},
                raise_for_status=True,
            ) as session,
            session.get(target, max_redirects=MAX_REDIRECTS + 1) as response,
        ):
            return target.name, await _read(response, max_bytes, shown)
    except TimeoutError:
        reason = f"it took over {seconds:g} s"
    except aiohttp.TooManyRedirects:
        reason = f"it redirects more than {MAX_REDIRECTS} times"
    except aiohttp.ClientResponseError as error:
        reason = f"its server answered {error.status}"
    except (aiohttp.ClientError, OSError, ValueError):
        reason = "it leads to an address that is not public" if guard.refused else "no answer came"
    raise InvalidRequest(
        f"{shown} cannot be fetched: {reason}. Upload the file instead.", code="url_not_fetched"
    )


def _parsed(url: str) -> URL:
    try:
        target = URL(url.strip())
    except ValueError:
        target = URL()
    if target.scheme not in ("http", "https") or not target.raw_host:
        raise InvalidRequest(f"{url[:100]!r} is not an http, https or data URL.")
    return target


async def _read(response: aiohttp.ClientResponse, max_bytes: int, shown: URL) -> bytes:
    """Counted as it is unpacked, since the declared length may be false or of a compressed body."""
    data = bytearray()
    async for piece in response.content.iter_any():
        data += piece
        if max(len(data), response.content_length or 0) > max_bytes:
            raise TooLarge(f"{shown} is over the limit of {max_bytes:,} bytes.")
    return bytes(data)
