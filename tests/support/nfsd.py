"""Linux's own NFS server, in the virtual machine that ci/nfsd-image makes."""

import os
import select
import subprocess
import time
from pathlib import Path

from support.server import HOST, reserve_ports

IMAGE = Path(__file__).resolve().parents[2] / ".cache/nfsd"
# With no mountd, the kernel's tables are filled by hand. The export has the flags FSID and
# NOSUBTREECHECK: it squashes nobody and, as by default, wants a reserved port.
START = """
echo {block_bytes} >/proc/fs/nfsd/max_block_size
echo '-3 +4 +4.1 +4.2' >/proc/fs/nfsd/versions
echo 'tcp 2049' >/proc/fs/nfsd/portlist
echo 4 >/proc/fs/nfsd/threads
echo 'nfsd 10.0.2.2 2147483647 host' >/proc/net/rpc/auth.unix.ip/channel
echo 'host /export 2147483647 9216 65534 65534 0' >/proc/net/rpc/nfsd.export/channel
echo 'host 1 \\x00000000 2147483647 /export' >/proc/net/rpc/nfsd.fh/channel
"""


class Nfsd:
    """Serves the machine's /export as `share`, at `port` on loopback. It reaches nothing itself."""

    share = f"{HOST}:/"

    def __init__(self):
        assert IMAGE.exists(), f"{IMAGE} is missing; run ./ci/test --nfsd"
        self.port, self._claim = reserve_ports()
        network = f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:{HOST}:{self.port}-:2049"
        self._process = subprocess.Popen(
            [
                *("qemu-system-x86_64", "-accel", "tcg", "-m", "512", "-nic", network),
                *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
                *("-kernel", IMAGE / "kernel", "-initrd", IMAGE / "initrd"),
                *("-append", "console=ttyS0 loglevel=1 panic=-1"),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def _read_until(self, ending):
        deadline, output = time.monotonic() + 300, b""
        while not output.endswith(ending):
            left = max(deadline - time.monotonic(), 0)
            assert select.select([self._process.stdout], [], [], left)[0], f"silent after {output}"
            more = os.read(self._process.stdout.fileno(), 4096)
            assert more, f"the machine ended after {output}"
            output += more
        return output.removesuffix(ending).decode()

    def boot(self):
        self._read_until(b"the shell is ready\n")
        self.run("mount -t tmpfs -o size=64m tmpfs /export; mkdir -p /var/lib/nfs/v4recovery")
        self.start()
        self.run("echo Y >/proc/fs/nfsd/v4_end_grace")

    def run(self, script):
        """Give the output of shell commands in the machine, which must all succeed."""
        self._process.stdin.write(f'(set -e\n{script}\n) 2>&1; echo "|$? ended"\n'.encode())
        output, _, code = self._read_until(b" ended\n").rpartition("|")
        assert code == "0", f"{script} failed: {output}"
        return output

    def start(self, block_bytes=512 * 1024):
        """A grace period follows, until it is ended through v4_end_grace."""
        self.run(START.format(block_bytes=block_bytes))

    def stop(self):
        self.run("echo 0 >/proc/fs/nfsd/threads")

    def close(self):
        with self._claim, self._process:
            self._process.kill()
