"""Finds the network interface on which the ranks reach each other.

Left alone, gloo listens on whatever the host's name resolves to. On Debian and Ubuntu that is often
127.0.1.1, which no other node can reach.
"""

import os
import socket
from ipaddress import ip_address

import psutil
import torch.distributed as dist


def shared_interface(store: dist.Store, rank: int, size: int) -> str | None:
    """The interface of this node's route to the first node, or of the first node's to another."""
    one_node = int(os.environ.get("LOCAL_WORLD_SIZE", 0)) == size
    mine = "127.0.0.1" if one_node else _source_address(os.environ["MASTER_ADDR"])
    store.set(f"address {rank}", mine)
    if ip_address(mine).is_loopback:
        everyone = (
            found.decode() for found in store.multi_get([f"address {r}" for r in range(size)])
        )
        if remote := next((one for one in everyone if not ip_address(one).is_loopback), None):
            mine = _source_address(remote)
    for name, addresses in psutil.net_if_addrs().items():
        if any(one.address == mine for one in addresses):
            return name
    return None


def _source_address(host: str) -> str:
    """This node's address on the route to `host`. Connecting a UDP socket sends nothing."""
    # IPv4 first, as a name may also have an IPv6 address to which there is no route.
    family, kind, _, _, address = min(socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM))
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return probe.getsockname()[0]
