"""The file that --hosts names."""

import re
from dataclasses import dataclass
from pathlib import Path

from bench.processes import BenchError

HOSTS_MAX, FILE_BYTES_MAX = 1000, 1 << 20
# A name or an IPv4 address, or an IPv6 one. None can start with a dash, as ssh's options do.
ENTRY = re.compile(
    r"(?P<login>(\w[\w.@-]*@)?(\w[\w.-]*|([\da-fA-F]*:){2,7}[\da-fA-F.]*(%[\w.-]+)?))"
    r"(\s*,\s*(?P<port>\d{1,5}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Host:
    login: str  # [USER@]HOST
    port: int | None = None  # of its sshd

    def __str__(self) -> str:
        return f"{self.login},{self.port}" if self.port else self.login


def _host(entry: str, place: str) -> Host:
    found = ENTRY.fullmatch(entry)
    if not found or not 0 < int(found["port"] or 1) < 1 << 16:
        raise BenchError(
            f"{place} has {entry[:80]!r}; write one [USER@]HOST or [USER@]HOST,PORT to a line, "
            "and save it as UTF-8"
        )
    return Host(found["login"], int(found["port"]) if found["port"] else None)


def read(path: Path) -> list[Host]:
    """Take one host to a line, and each once. # starts a comment."""
    with path.open("rb") as file:
        data = file.read(FILE_BYTES_MAX + 1)
    hosts = [
        _host(entry, f"line {number} of {path}")
        for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1)
        if (entry := line.partition("#")[0].strip())
    ]
    if len(data) > FILE_BYTES_MAX or not 0 < len(hosts) <= HOSTS_MAX:
        raise BenchError(f"{path} must name 1 to {HOSTS_MAX} hosts, one to a line")
    return list(dict.fromkeys(hosts))
