"""Reaching a server whatever this machine's Kerberos settings are, and through tunnels."""

import shlex

import pytest

from support.commands import refusal, rtnfs
from support.proxy import Proxy


@pytest.mark.parametrize(
    "settings",
    ["[libdefaults]\npermitted_enctypes = aes256-cts-hmac-sha1-96\n", "include /none\n[broken\n"],
    ids=["aes256", "broken"],
)
def test_a_profile_ignores_the_machines_settings(volume, mount_share, scratch, settings):
    (scratch / "krb5.conf").write_text(settings)
    env = {"KRB5_CONFIG": scratch / "krb5.conf"}
    # The user's own command must still find them.
    extpass = f'test -s "$KRB5_CONFIG" && cat {shlex.quote(str(volume.recovery_file))}'
    access = [*volume.access()[:2], "--extpass", extpass]
    mounted = mount_share(volume.share, access, env=env)
    (mounted / "file").touch()
    rtnfs("acl", "set", mounted / "file")
    rtnfs("doctor", volume.share, *access, "--timeout", 60, env=env)


def test_every_port_can_lead_through_a_tunnel(server, volume, mount, cleanup):
    tunnels = [Proxy(server.host, server.port + offset) for offset in range(3)]
    for tunnel in tunnels:
        cleanup.callback(tunnel.close)
    options = "port={},kdc_port={},policy_port={}".format(*(each.port for each in tunnels))
    mounted = mount(volume, options=options)
    (mounted / "file").touch()
    rtnfs("acl", "set", mounted / "file")
    assert all(tunnel.received for tunnel in tunnels)
    for tunnel in tunnels:
        tunnel.clear()
    rtnfs("doctor", volume.share, *volume.quick_access(), "--timeout", 60, "-o", options)
    assert all(tunnel.received for tunnel in tunnels)
    assert "needs a profile" in refusal("verify", volume.share, "-o", options, code=2)
