"""A mount whose server is away does not hang the programs that only pass by it."""

import os

import pytest

from support.commands import rtnfs, run
from support.waiting import wait_until


@pytest.mark.parametrize(
    ("options", "silently"),
    [
        pytest.param("", False, id="refused"),
        pytest.param("", True, id="silent", marks=pytest.mark.long),
        pytest.param("allow_other", False, id="allow_other-refused"),
        pytest.param("allow_other", True, id="allow_other-silent"),
    ],
)
def test_df_ls_and_unmount_need_no_server(server, volume, mount, make_proxy, silently, options):
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy, options=f"actimeo=0,{options}")
    (mounted / "file").write_text("text")
    mounted.path.chmod(0o751)
    commands = [
        ("df", "--output=size", mounted),
        ("stat", "--format=%A %Y", mounted),
        ("ls", "-ld", mounted),
        ("getfacl", "-p", mounted),
    ]
    before = [run(*command).stdout for command in commands]
    if silently:
        proxy.pause()
    else:
        proxy.refusing = True
        proxy.cut()
        wait_until(lambda: not mounted.status()["connected"])
    assert [run(*command, timeout=20).stdout for command in commands] == before
    assert "drwxr-x--x" in run("ls", "-l", mounted.path.parent, timeout=20).stdout
    if not silently:
        rtnfs("lock", mounted)
    mounted.unmount()
    proxy.resume()


def test_the_mount_point_is_current_while_the_server_answers(volume, mount):
    here, there = (mount(volume, options="actimeo=0") for _ in "ab")
    for mode in (0o700, 0o711, 0o755):
        there.path.chmod(mode)
        os.setxattr(there, "user.mode", b"%o" % mode)
        assert here.path.stat().st_mode & 0o777 == mode
        assert os.getxattr(here, "user.mode") == b"%o" % mode
