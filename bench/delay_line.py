"""Join this network to a new one by two tun devices, and hold every packet for a while.

Usage: python3 -m bench.delay_line NUMBER COUNTER_FILE ONE_WAY_SECONDS BYTES_PER_SECOND LOSS

The devices have Ethernet's MTU and segmentation offload. So TCP sizes its windows as on a real
link, while this program handles up to 64 KiB at a time. A slow line has no offload, so it paces and
loses single packets. A rate of 0 is no limit, and LOSS is the share of packets that are dropped.
"""

import fcntl
import mmap
import os
import random
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from bench.processes import isolate_network, run

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x0001, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4 = 0x01, 0x02
VNET_HEADER_BYTES = 10
PACKET_BYTES_MAX = VNET_HEADER_BYTES + 65536
IPPROTO_TCP = 6
COUNTER = struct.Struct("Q")
SERVER_END, CLIENT_END = 1, 2
SLOW_BYTES_PER_S = 10**7
QUEUE_S = 2  # as in a modem with too much memory. What does not fit is dropped


@dataclass
class Direction:
    delay_s: float
    bytes_per_s: float
    loss: float
    free_at: float = 0  # when the line will have sent all that it has taken
    chain: int = 0  # at the end where it starts
    held: deque[tuple[float, bytes, int]] = field(default_factory=deque)

    def take(self, packet: bytes) -> None:
        now = time.monotonic()
        if self.free_at > now + QUEUE_S or random.random() < self.loss:
            return
        busy_s = (len(packet) - VNET_HEADER_BYTES) / self.bytes_per_s if self.bytes_per_s else 0
        self.free_at = max(self.free_at, now) + busy_s
        length = self.chain + 1 if _has_tcp_data(packet) else 0
        self.held.append((self.free_at + self.delay_s, packet, length))


def device(number: int) -> str:
    return f"far{number}"


def address(number: int, end: int) -> str:
    return f"10.40.{number}.{end}"


def _open(number: int, end: int, bytes_per_s: float) -> int:
    tun, name = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK), device(number)
    flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", name.encode(), flags))
    if not 0 < bytes_per_s <= SLOW_BYTES_PER_S:
        fcntl.ioctl(tun, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)
    run("ip", "address", "add", f"{address(number, end)}/24", "dev", name)
    run("ip", "link", "set", name, "txqueuelen", 10000, "up")
    return tun


def _has_tcp_data(packet: bytes) -> bool:
    ip = VNET_HEADER_BYTES
    if packet[ip] >> 4 != 4 or packet[ip + 9] != IPPROTO_TCP:
        return False
    tcp = ip + (packet[ip] & 15) * 4
    return len(packet) > tcp + (packet[tcp + 12] >> 4) * 4


def carry(ways: dict[int, Direction], client: int, counter: mmap.mmap) -> None:
    """Pass packets for ever, and keep the number of round trips in `counter`.

    That is the longest chain of data packets in which each was sent after the one before it had
    arrived, in pairs. So calls in flight together count once, and time spent working not at all.
    """
    other = dict(zip(ways, reversed(ways), strict=True))
    while True:
        due = [way.held[0][0] for way in ways.values() if way.held]
        wait_s = max(min(due) - time.monotonic(), 0) if due else None
        for end in select.select(list(ways), [], [], wait_s)[0]:
            with suppress(BlockingIOError):
                while packet := os.read(end, PACKET_BYTES_MAX):
                    ways[end].take(packet)
        for end, way in ways.items():
            back = ways[other[end]]
            while way.held and way.held[0][0] <= time.monotonic():
                _, packet, length = way.held.popleft()
                back.chain = max(back.chain, length)
                counter[:] = COUNTER.pack(ways[client].chain // 2)
                os.write(other[end], packet)


def main(number: int, counter: str, delay_s: float, bytes_per_s: float, loss: float) -> None:
    server = _open(number, SERVER_END, bytes_per_s)
    isolate_network()
    client = _open(number, CLIENT_END, bytes_per_s)
    ways = {end: Direction(delay_s, bytes_per_s, loss) for end in (server, client)}
    with open(counter, "r+b") as file, mmap.mmap(file.fileno(), COUNTER.size) as shared:
        print("ready", flush=True)
        carry(ways, client, shared)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], *map(float, sys.argv[3:6]))
