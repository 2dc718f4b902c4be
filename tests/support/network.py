"""Hosts in network namespaces of their own, which reach nothing but each other."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

from support.commands import run
from support.waiting import wait_until

CLONE_NEWNET = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def _current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _enter(namespace):
    assert _libc.setns(namespace, CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


class Host:
    """A namespace that ends with the ExitStack `cleanup`."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        home = _current()
        assert _libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        self._namespace = _current()
        _enter(home)
        os.close(home)
        cleanup.callback(os.close, self._namespace)
        self.ip("link set lo up")

    @contextmanager
    def entered(self):
        """Sockets and processes that this thread makes meanwhile are on this host."""
        home = _current()
        _enter(self._namespace)
        try:
            yield
        finally:
            _enter(home)
            os.close(home)

    def run(self, *command, **options):
        with self.entered():
            return run(*command, **options).stdout

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def wire(self, name, other, other_name):
        """Join this host to another, by a device of the given name at each end."""
        there = f"/proc/{os.getpid()}/fd/{other._namespace}"
        self.ip(f"link add {name} type veth peer name {other_name} netns {there}")
        for host, device in ((self, name), (other, other_name)):
            host.ip(f"link set {device} up")
            # Packets that pass through a tap must be whole and have their checksums.
            host.run("ethtool", "-K", device, "tx", "off")

    def _spawn(self, *command):
        with self.entered():
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)

    def impair(self, devices, folder, *options):
        """Join two devices through wirefilter, which takes these options."""
        for number, device in enumerate(devices):
            self.ip(
                f"tuntap add tap{number} mode tap",
                f"link add span{number} up type bridge",
                f"link set {device} master span{number}",
                f"link set tap{number} master span{number} up",
            )
        self._spawn("vde_switch", "--hub", "--tap", "tap0", "--sock", folder / "hub")
        wait_until((folder / "hub/ctl").exists)
        self._spawn("wirefilter", "-v", f"{folder}/hub:tap://tap1", *options)
        wait_until(lambda: self.run("bridge", "link").count("forwarding") == 4, what="the taps")
