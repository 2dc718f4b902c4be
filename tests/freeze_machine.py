"""A made-up machine to freeze a set on, so that the set says nothing of the real one."""

import ctypes
import gzip
import os
import socket
import time
from pathlib import Path

from support.commands import BUILD, CHECKOUT, run

CLONE_NEWUTS = 0x04000000
HOST_NAME = "frozen"
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

PRELOAD = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Kerberos keeps the true time, since it must agree with the KDC. */
time_t time(time_t *out)
{
    const char *date = getenv("FROZEN_DATE");
    time_t now = ((time_t(*)(time_t *))dlsym(RTLD_NEXT, "time"))(NULL);
    Dl_info caller;

    if (date && dladdr(__builtin_return_address(0), &caller) && !strstr(caller.dli_fname, ".so"))
        now = atoll(date);
    return out ? *out = now : now;
}

int open64(const char *path, int flags, int mode)
{
    if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0)
        path = getenv("FROZEN_BOOT_ID");
    return ((int (*)(const char *, int, ...))dlsym(RTLD_NEXT, "open64"))(path, flags, mode);
}
"""


class Machine:
    """Gives this process a host name and folders of its own. `env` gives a client its boot id."""

    def __init__(self, work):
        ids = [path.read_text() for path in (BOOT_ID, Path("/etc/machine-id")) if path.exists()]
        names = [*ids, socket.gethostname(), str(CHECKOUT), str(BUILD)]
        # Ciphertext would have a shorter one by chance.
        self._real_names = [name.strip() for name in names if len(name.strip()) > 5]
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUTS) != 0:
            raise OSError(ctypes.get_errno(), "unshare")
        socket.sethostname(HOST_NAME)
        os.umask(0o022)
        os.environ["TZ"] = "UTC"
        time.tzset()
        for kind in ("state", "config", "cache"):
            os.environ[f"XDG_{kind.upper()}_HOME"] = str(work / kind)
        (work / "boot_id").write_text("00000000-0000-4000-8000-000000000000\n")
        run("cc", "-shared", "-fPIC", "-o", work / "preload.so", "-xc", "-", input=PRELOAD)
        self.env = {"LD_PRELOAD": work / "preload.so", "FROZEN_BOOT_ID": work / "boot_id"}

    def in_year(self, year):
        """Give the environment for a command that takes it to be about that year."""
        return self.env | {"FROZEN_DATE": int((year - 1970) * 365.25 * 86400)}

    def check_absent_from(self, folder):
        for path in folder.iterdir():
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for name in self._real_names:
                assert name.encode() not in data, f"{path.name} has {name}"
