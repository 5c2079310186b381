"""httpx over aiohttp, with no `httpx.AsyncClient`. Together that takes a sixth of the CPU."""

from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from adb.errors import InputError
from adb.inference.address import Address

FAULTS = (httpx.RequestError, aiohttp.ClientError)
# llama-server drops connections that idle for 5 s.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=4)


def open_transport(address: Address) -> httpx.AsyncBaseTransport:
    url, proxies = httpx.URL(address.root), getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    # Secrets meant for this machine must not leave it through HTTP_PROXY.
    if address.is_loopback or proxy_bypass(url.netloc.decode()):
        proxy = None
    if proxy and proxy.lower().startswith("socks"):  # aiohttp would speak HTTP to it.
        raise InputError(
            f"The proxy for {url.host} is a SOCKS proxy, which adb can't use. Name an HTTP proxy "
            f"in {url.scheme.upper()}_PROXY, or put the host in NO_PROXY."
        )
    return AiohttpTransport(
        verify=url.scheme == "https" or bool(proxy),  # Loading certificates takes a while.
        limits=_LIMITS,
        proxy=httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
    )
