"""The way out that the environment names: a proxy for each host, and the certificates to trust."""

import ssl
from functools import cache, lru_cache
from urllib.request import getproxies, proxy_bypass

from yarl import URL


@lru_cache(maxsize=256)
def proxy_for(origin: URL) -> str | None:
    """Once, because aiohttp's `trust_env` looks in a thread on every request."""
    proxies = {} if proxy_bypass(origin.authority) else getproxies()
    proxy = proxies.get(origin.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@cache
def certificates() -> ssl.SSLContext:
    """aiohttp makes its own context on import, before `.env` has been read."""
    return ssl.create_default_context()
