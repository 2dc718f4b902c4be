"""The hook is in the path of every call, and must not disturb a client that is not ours."""

import os
from pathlib import Path

from support.commands import run


def test_libnfs_writes_reads_and_lists_plain(server, scratch):
    assert "librtnfs-hook.so" in Path(f"/proc/{server.pids()['nfs']}/maps").read_text()
    stored = server.plain / scratch.name
    stored.mkdir()

    def url(name=""):
        return f"nfs://{server.host}/plain/{stored.name}{name}?version=4&nfsport={server.port}"

    # Debian 12's libnfs cannot write 4 KiB at once, to any server.
    small, large = os.urandom(3001), os.urandom((5 << 20) + 1)
    (scratch / "small").write_bytes(small)
    run("nfs-cp", scratch / "small", url("/small"))
    assert (stored / "small").read_bytes() == small

    (stored / "large").write_bytes(large)
    for name, content in (("small", small), ("large", large)):
        run("nfs-cp", url(f"/{name}"), scratch / f"{name}.back")
        assert (scratch / f"{name}.back").read_bytes() == content
    listed = {
        line.split()[-1]: line.split()[-2] for line in run("nfs-ls", url()).stdout.splitlines()
    }
    assert listed == {"small": str(len(small)), "large": str(len(large))}
