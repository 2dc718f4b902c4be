"""The order in which systemd starts and stops the server."""

import pytest

from support.commands import BUILD, CHECKOUT, RTNFS, run

pytestmark = [pytest.mark.unsanitized, pytest.mark.local_disk]

SERVER = "rtnfs-server@srv-rtnfs.service"


def test_the_server_starts_after_a_network_disk_and_before_its_own_mounts(scratch):
    units, fstab = scratch / "units", scratch / "fstab"
    units.mkdir()
    text = (BUILD / "packaging/systemd/rtnfs-server@.service").read_text()
    (units / "rtnfs-server@.service").write_text(text.replace("/usr/local/bin/rtnfs", str(RTNFS)))
    fstab.write_text(
        "/dev/iscsi /srv ext4 _netdev 0 0\nlocalhost:/notes /mnt/my\\040café rtnfs _netdev 0 0\n"
    )
    env = {"SYSTEMD_FSTAB": fstab, "SYSTEMD_UNIT_PATH": f"{units}:", "SYSTEMD_LOG_LEVEL": "debug"}
    env["SYSTEMD_PROC_CMDLINE"] = ""
    ours = CHECKOUT.glob("packaging/systemd/*-generator")
    for generator in ("/lib/systemd/system-generators/systemd-fstab-generator", *ours):
        run(generator, units, units, units, env=env)
    (units / "all.target").write_text(f"[Unit]\nWants={SERVER} remote-fs.target\n")
    checked = run("systemd-analyze", "verify", "--man=no", "all.target", SERVER, env=env, code=None)
    assert "ordering cycle" not in checked.stderr
    order = checked.stdout.partition(f"Unit {SERVER}")[2].partition("-> Unit")[0]
    assert "After: srv.mount" in order
    assert r"Before: mnt-my\x20caf\xc3\xa9.mount" in order
