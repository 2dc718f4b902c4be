"""A Debian root, booted with systemd as PID 1 in namespaces of its own, with only loopback."""

import os
import platform
import signal
import subprocess
from pathlib import Path

from support.commands import CHECKOUT, run
from support.waiting import wait_until

DEBIAN_ROOT = CHECKOUT / "ci" / "debian-root"
APT = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "Dpkg::Use-Pty=0"]

# nspawn gets a cgroup and a /run of its own, so it needs no systemd here and disturbs none.
LAUNCH = """
echo $$ >"$1/cgroup.procs"
mount --bind "${1%/*}" /sys/fs/cgroup
mount -t tmpfs run /run
shift
exec systemd-nspawn --quiet --boot --keep-unit --register=no --private-network --console=pipe \
    --link-journal=no --resolv-conf=off --timezone=off --capability=CAP_IPC_LOCK \
    --system-call-filter=open_by_handle_at "$@"
"""


def make_bare_root(root):
    """The least of this machine's Debian that boots."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    run(DEBIAN_ROOT, "make", suite, root, timeout=None)
    for words in (["update"], ["install", "--no-install-recommends", "systemd-sysv", "dbus"]):
        run(DEBIAN_ROOT, "run", root, *APT, *words, timeout=None)


class Container:
    def __init__(self, root):
        self.root = root
        self._nspawn = None
        hierarchy = run("findmnt", "--first-only", "-nt", "cgroup2", "-o", "TARGET").stdout.strip()
        self._cgroup = Path(hierarchy) / f"rtnfs-check-{os.getpid()}"
        (root / "usr/sbin/policy-rc.d").unlink(missing_ok=True)
        self.write("/etc/hosts", "127.0.0.1 localhost machine\n")
        self.write("/etc/hostname", "machine\n")
        self.write("/etc/tmpfiles.d/fuse-device.conf", "c /dev/fuse 0666 - - - 10:229\n")

    def path(self, name):
        return self.root / name.lstrip("/")

    def write(self, name, text, mode=0o644):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)
        self.path(name).chmod(mode)

    def download(self, *packages):
        """Fetch what these need, before booting, since there is no network afterwards."""
        for words in (["update"], ["install", "--download-only", *packages]):
            run(DEBIAN_ROOT, "run", self.root, *APT, *words, timeout=None)

    def _find_init(self):
        assert self._nspawn.poll() is None, self.root.with_suffix(".console").read_text()
        pid = self._nspawn.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            if os.path.exists(f"/proc/{child}/root/run/systemd/private"):
                return child
        return None

    def boot(self):
        self._cgroup.mkdir()
        command = ["unshare", "--mount", "sh", "-ec", LAUNCH, "sh", self._cgroup]
        with self.root.with_suffix(".console").open("w") as console:
            self._nspawn = subprocess.Popen(
                [*command, "--machine=machine", "--directory", self.root],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        self.init = wait_until(self._find_init, 120, "systemd")
        self.run("systemctl", "is-system-running", "--wait", code=None)

    def power_off(self):
        if not self._nspawn:
            return
        self._nspawn.terminate()
        try:
            self._nspawn.wait(240)
        except subprocess.TimeoutExpired:
            os.kill(int(self.init), signal.SIGKILL)
            self._nspawn.wait()
            raise
        finally:
            self._nspawn = None
            run("find", self._cgroup, "-type", "d", "-delete")

    def live(self, name):
        """A path as the running machine sees it, with its mounts."""
        return Path(f"/proc/{self.init}/root{name}")

    def run(self, *command, timeout=600, **options):
        environment = ["env", "-i", "HOME=/root", "LANG=C.UTF-8", "PATH=/usr/sbin:/usr/bin"]
        enter = ["nsenter", "--target", self.init, "--all"]
        return run(*enter, *environment, *command, timeout=timeout, **options)

    def show(self, unit, name):
        return self.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()

    def apt(self, *words):
        return self.run(*APT, *words, timeout=1800)

    def packages(self):
        listed = self.run("dpkg-query", "-Wf", "${db:Status-Status} ${Package}\n").stdout
        return {line.split()[1] for line in listed.splitlines() if line.startswith("installed ")}
