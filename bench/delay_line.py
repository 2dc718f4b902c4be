"""Join this network to a new one by two tun devices, and hold every packet for a while.

Usage: python3 -m bench.delay_line NUMBER ONE_WAY_SECONDS COUNTER_FILE

The devices have Ethernet's MTU and segmentation offload. So TCP sizes its windows as on a real
link, while this program handles up to 64 KiB at a time. Nothing is lost or limited in rate.
"""

import fcntl
import mmap
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

from bench.processes import isolate_network, run

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x0001, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4 = 0x01, 0x02
VNET_HEADER_BYTES = 10
PACKET_BYTES_MAX = VNET_HEADER_BYTES + 65536
IPPROTO_TCP = 6
COUNTER = struct.Struct("Q")
SERVER_END, CLIENT_END = 1, 2


def device(number: int) -> str:
    return f"far{number}"


def address(number: int, end: int) -> str:
    return f"10.40.{number}.{end}"


def _open(number: int, end: int) -> int:
    tun, name = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK), device(number)
    flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", name.encode(), flags))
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


def carry(server: int, client: int, delay_s: float, counter: mmap.mmap) -> None:
    """Pass packets for ever, and keep the number of round trips in `counter`.

    That is the longest chain of data packets in which each was sent after the one before it had
    arrived, in pairs. So calls in flight together count once, and time spent working not at all.
    """
    held: deque[tuple[float, int, bytes, int]] = deque()
    other = {server: client, client: server}
    chain = {server: 0, client: 0}
    while True:
        wait_s = max(held[0][0] - time.monotonic(), 0) if held else None
        for end in select.select([server, client], [], [], wait_s)[0]:
            with suppress(BlockingIOError):
                while packet := os.read(end, PACKET_BYTES_MAX):
                    length = chain[end] + 1 if _has_tcp_data(packet) else 0
                    held.append((time.monotonic() + delay_s, other[end], packet, length))
        while held and held[0][0] <= time.monotonic():
            _, end, packet, length = held.popleft()
            chain[end] = max(chain[end], length)
            counter[:] = COUNTER.pack(chain[client] // 2)
            os.write(end, packet)


def main(number: int, delay_s: float, counter: str) -> None:
    server = _open(number, SERVER_END)
    isolate_network()
    client = _open(number, CLIENT_END)
    with open(counter, "r+b") as file, mmap.mmap(file.fileno(), COUNTER.size) as shared:
        print("ready", flush=True)
        carry(server, client, delay_s, shared)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
