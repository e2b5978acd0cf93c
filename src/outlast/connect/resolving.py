"""DNS lookup under the URL policy, which limits where a browser or a redirect may go."""

import asyncio
import ipaddress
import socket

from outlast.core.url_policy import Rules


async def resolved(rules: Rules, host: str, port: int) -> list[str]:
    """Return the host's allowed IP addresses. Raises PermissionError if there are none."""
    if refusal := rules.name_refusal(host, port):
        raise PermissionError(refusal)
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    addresses = (str(info[4][0]) for info in found)
    refusals = {a: rules.address_refusal(host, port, ipaddress.ip_address(a)) for a in addresses}
    if allowed := [address for address, refusal in refusals.items() if refusal is None]:
        return allowed
    raise PermissionError([*refusals.values()][-1])
