"""Mounts across a router, in network namespaces: NAT, delay, loss and a host that moves."""

import os
import random
import re
import shutil
import socket
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from support.commands import rtnfs, run
from support.mount import Mount, Volume
from support.network import Host
from support.server import Server
from support.trees import differences, snapshot
from support.waiting import wait_until

# RFC 5737 and RFC 3849 set these aside, and they exist only inside the namespaces.
CLIENT, GATEWAY = "192.0.2.2", "192.0.2.1"
SERVER, SERVER_SIDE = "198.51.100.2", "198.51.100.1"
IPV6 = "2001:db8::1"

# Neither end has a route to the other, so nothing passes without translation.
RULES = f"""
table ip nat {{
    chain in {{ type nat hook prerouting priority -100; ip daddr {GATEWAY} dnat to {SERVER}; }}
    chain out {{ type nat hook postrouting priority 100; oifname "outside" masquerade; }}
}}
table ip faults {{
    chain loss {{ type filter hook forward priority 0; }}
}}
"""

# Their hosts have no way to a Ceph cluster.
pytestmark = pytest.mark.local_disk


def pytest_generate_tests(metafunc):
    """Milliseconds each way, loss in percent, bytes a second, and files in the tree."""
    if "link" in metafunc.fixturenames:
        links = {"lossy": (10, 1, 0, 4)}
        if metafunc.config.option.long:
            links = {"lossy": (100, 1, 0, 100), "slow": (20, 0, 28_000, 1)}
        metafunc.parametrize("link", links.values(), ids=links.keys())


@contextmanager
def served_volume(host, new_folder, listen):
    with ExitStack() as stack, ExitStack() as inside:
        inside.enter_context(host.entered())
        server = Server(new_folder("server"), options=("--listen", listen))
        stack.callback(lambda: on(host, server.close))
        server.add_user("alice")
        server.start()
        volume = Volume(server, new_folder("volume"), "alice", ())
        inside.close()
        yield volume


def on(host, function):
    with host.entered():
        return function()


@contextmanager
def mounted_from(host, folder, volume, address, **more):
    arguments = volume.quick_access()
    if account := more.get("account"):
        arguments = [account.own_copy(a) if isinstance(a, Path) else a for a in arguments]
    with (
        host.entered(),
        closing(Mount(folder, f"{address}:/{volume.name}", arguments, **more)) as m,
    ):
        m.start()
        yield m


class Internet:
    """A client and a server, each behind the router's address translation."""

    def __init__(self, cleanup, folder, impairments=()):
        self.client, self.router, self.server = (Host(cleanup) for _ in range(3))
        self.router.wire("outside", self.server, "eth")
        if impairments:
            line = Host(cleanup)
            line.wire("near", self.client, "eth")
            line.wire("far", self.router, "inside")
            line.impair(("near", "far"), folder, *impairments)
        else:
            self.router.wire("inside", self.client, "eth")
        self.client.ip(f"address add {CLIENT}/24 dev eth")
        self.server.ip(f"address add {SERVER}/24 dev eth")
        self.router.ip(
            f"address add {GATEWAY}/24 dev inside", f"address add {SERVER_SIDE}/24 dev outside"
        )
        on(self.router, lambda: Path("/proc/sys/net/ipv4/ip_forward").write_text("1"))
        self.router.run("nft", "-f", "-", input=RULES)

    def lose(self, percent):
        rule = f"add rule faults loss numgen random mod 10000 < {percent * 100} counter drop"
        self.router.run("nft", "-f", "-", input=f"flush chain faults loss\n{rule}\n")

    def lost(self):
        return int(re.search(r"packets (\d+)", self.router.run("nft", "list table faults"))[1])


def test_a_client_mounts_through_nat(cleanup, scratch, new_folder, long):
    net = Internet(cleanup, scratch)
    with (
        served_volume(net.server, new_folder, "0.0.0.0") as volume,
        mounted_from(net.client, new_folder("mount"), volume, GATEWAY) as mounted,
    ):
        (mounted / "file").write_bytes(b"through the router")
        peers = net.server.run("ss", "-Htn", "state", "established")
        assert SERVER_SIDE in peers
        assert CLIENT not in peers
        if long:
            net.router.run("nft", "add rule faults loss drop")
            began = time.monotonic()
            wait_until(lambda: not mounted.status()["connected"], 30, "the loss to be noticed")
            print(f"an idle mount noticed a dead link after {time.monotonic() - began:.1f} s")
            net.lose(0)
        else:
            mounted.remount()
        assert (mounted / "file").read_bytes() == b"through the router"


def make_tree(root, count):
    chance = random.Random(5)
    for number in range(count):
        path = root / str(number % 3) / str(number // 20) / f"file {number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        large = (1 << 20 if count > 4 or count == 1 else 100_000) if number % 50 == 0 else 0
        path.write_bytes(chance.randbytes(large or chance.choice([0, 100, 5000, 40_000])))
    os.symlink("file 0", root / "0/0/link")
    os.link(root / "0/0/file 0", root / "twin")


def test_a_tree_crosses_a_bad_link_unchanged(cleanup, scratch, new_folder, link, long):
    delay_ms, loss, rate, count = link
    limits = ("-b", str(rate), "-c", str(rate)) if rate else ()
    net = Internet(cleanup, scratch, ("-d", str(delay_ms), *limits))
    make_tree(scratch / "tree", count)
    with served_volume(net.server, new_folder, "0.0.0.0") as volume:
        began = time.monotonic()
        on(net.client, lambda: socket.create_connection((GATEWAY, volume.server.port), 20).close())
        assert time.monotonic() - began > 2 * delay_ms / 1000
        net.lose(loss)
        with mounted_from(net.client, new_folder("mount"), volume, GATEWAY) as mounted:
            run("cp", "-a", scratch / "tree", mounted, timeout=1000)
            assert mounted.status()["reconnects"] == 0
            mounted.remount()
            run("cp", "-a", mounted / "tree", scratch / "back", timeout=1000)
            assert mounted.status()["reconnects"] == 0
        on(net.server, lambda: rtnfs("verify", volume.share, *volume.quick_access()))
    assert differences(snapshot(scratch / "back"), snapshot(scratch / "tree")) == []
    print(f"{time.monotonic() - began:.0f} s, with {net.lost()} packets lost")
    assert net.lost() or not (long and loss)


def test_a_host_that_moves_to_ipv6_is_found_again(cleanup, scratch, new_folder, make_account):
    host, account, hosts = Host(cleanup), make_account(), scratch / "hosts"
    host.ip(f"address add {SERVER} dev lo")
    hosts.write_text(f"{SERVER} nas\n")
    account.call(lambda: run("mount", "--bind", hosts, "/etc/hosts"), uid=0)
    with (
        served_volume(host, new_folder, "0.0.0.0") as volume,
        mounted_from(host, new_folder("mount"), volume, "nas", account=account) as mounted,
    ):
        account.call((mounted / "file").write_bytes, b"before")
        volume.server.stop()
        host.ip(f"address del {SERVER}/32 dev lo", f"address add {IPV6} dev lo nodad")
        hosts.write_text(f"{IPV6} nas\n")
        volume.server.configure(listen=IPV6, lease=2)
        volume.server.start()
        account.call(shutil.copy, mounted / "file", mounted / "copy")
        assert account.call((mounted / "copy").read_bytes) == b"before"
        assert IPV6 in host.run("ss", "-Htn", "state", "established")
