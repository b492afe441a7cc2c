"""The proxy that the environment names for a host."""

from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

from yarl import URL


@lru_cache(maxsize=256)
def proxy_for(origin: URL) -> str | None:
    """Once, because aiohttp's `trust_env` looks in a thread on every request."""
    proxies = {} if proxy_bypass(origin.authority) else getproxies()
    proxy = proxies.get(origin.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
