"""A server in a realm that was there before it. test_site_manual.py has the ordinary course."""

import json
import os
import struct

import pytest

from support.acl import PolicyClient
from support.commands import assert_no_report, refusal, rtnfs
from support.site import ALIAS, NAS, PARTNER, REALM, Site
from support.waiting import wait_until

AES256, RC4 = 18, 23
NFS, POLICY = f"nfs/{NAS}@{REALM}", f"rtnfs-policy/{NAS}@{REALM}"


def counted(data):
    return struct.pack(">H", len(data)) + data


def entry(principal, enctype=AES256, key=None):
    name, realm = principal.encode().split(b"@")
    parts = name.split(b"/")
    body = struct.pack(">H", len(parts)) + b"".join(map(counted, (realm, *parts)))
    body += struct.pack(">IIBH", 1, 0, 1, enctype) + counted(key or name.ljust(32)[:32])
    return struct.pack(">i", len(body)) + body


def keytab(*entries):
    return b"\5\2" + b"".join(entries)


UNFIT = {
    "empty": (b"", "is not a keytab"),
    "text": (b"[libdefaults]\n", "is not a keytab"),
    "no keys": (keytab(), "no key for nfs/HOST"),
    "other services": (keytab(entry(f"host/{NAS}@{REALM}"), entry(POLICY)), "no key for nfs/HOST"),
    "cut short": (keytab(entry(NFS), entry(POLICY))[:-1], "damaged or cut short"),
    "weak": (keytab(entry(NFS), entry(POLICY, RC4)), f"no AES key for {POLICY}"),
    "realm": (keytab(entry(f"nfs/{NAS}@A\n[x]")), "cannot join the realm"),
    "too many": (keytab(*[entry(NFS)] * 1025), "over 1024 keys"),
}


@pytest.mark.parametrize("case", UNFIT)
def test_an_unfit_keytab_makes_nothing(scratch, case):
    content, complaint = UNFIT[case]
    (scratch / "keytab").write_bytes(content)
    line = refusal("server", "init", "server", "--keytab", "keytab", cwd=scratch, code=4)
    assert complaint in line
    assert not (scratch / "server").exists()


def test_only_the_servers_own_keys_are_taken(scratch):
    server, file = scratch / "server", scratch / "keytab"
    assert "cannot read the keytab" in refusal("server", "init", server, "--keytab", file)
    hole = struct.pack(">i", -7) + bytes(7)
    others = [entry(f"host/{NAS}@{REALM}"), entry(f"NAS$@{REALM}"), entry(NFS, RC4), hole]
    file.write_bytes(keytab(*others, entry(NFS), entry(f"nfs/{NAS}@{PARTNER}"), bytes(9)))
    warning = rtnfs("server", "init", server, "--keytab", file).stderr
    assert f"no key for {POLICY}" in warning
    assert warning.count("warning:") == 1
    assert (server / "kdc/nfs.keytab").read_bytes() == keytab(entry(NFS))

    file.write_bytes(keytab(entry(f"nfs/{NAS}@{PARTNER}")))
    assert f"no key for nfs/HOST@{REALM}" in refusal("server", "set-keytab", server, file, code=4)
    assert (server / "kdc/nfs.keytab").read_bytes() == keytab(entry(NFS))

    shared = [entry(principal, key=b"k" * 32) for principal in (NFS, POLICY)]
    file.write_bytes(keytab(*shared))
    assert "share a key" in refusal("server", "set-keytab", server, file, code=4)
    assert "share a key" in refusal("server", "init", scratch / "other", "--keytab", file, code=4)
    assert (server / "kdc/nfs.keytab").read_bytes() == keytab(entry(NFS))
    file.write_bytes(keytab(entry(NFS), entry(POLICY)))
    rtnfs("server", "set-keytab", server, file)
    assert (server / "policy/keytab").read_bytes() == keytab(entry(POLICY))

    add = ["server", "add-user", server]
    assert "leave out --profile" in refusal(*add, "bob", "--profile", scratch / "p", code=2)
    assert f"write bob@{REALM}" in refusal(*add, f"bob@{REALM.lower()}", code=2)
    for name in ("", "a b", "a\nb 7 7", "#a", "*", "a@", "a@B@C", "a\\b", "x" * 250):
        assert "cannot be a user name" in refusal(*add, name, code=2)


@pytest.fixture
def site(new_folder, make_account, cleanup):
    site = Site(new_folder("site"), make_account(), cleanup)
    site.add_realm(PARTNER)
    for realm in (REALM, PARTNER):
        site.kadmin(f"addprinc -pw shared krbtgt/{REALM}@{PARTNER}", realm=realm)
    site.add_people("alice", realm=PARTNER)
    site.add_people("alice", "dave", "erin", "daemon", "alice/admin", "renamed", "stranger")
    services = [f"nfs/{NAS}", f"nfs/{ALIAS}", f"rtnfs-policy/{NAS}"]
    site.kadmin(
        f"addprinc -randkey {services[0]}",
        f"addprinc -randkey {services[1]}",
        f"addprinc -randkey {services[2]}",
        f"ktadd -k nas.keytab {services[0]} {services[2]}",
        f"ktadd -k nas.keytab -e aes256-cts-hmac-sha384-192:normal {services[1]}",
        f"setstr {services[1]} session_enctypes aes256-cts-hmac-sha384-192",
    )
    site.start_kdc()
    cleanup.callback(lambda: assert_no_report(site.stop_server(site.dir), "the server"))
    site.root(f"rtnfs server init {site.dir} --plain --keytab nas.keytab")
    site.root(f"rtnfs server start {site.dir}")
    return site


def is_user(site, tickets, host=NAS):
    """A user gets as far as learning that there is no such volume."""
    result = site.user(f"rtnfs verify {host}:/none", tickets, code=None)
    assert ("has no user" if result.returncode == 7 else "none") in result.stderr, result.stderr
    assert result.returncode in (1, 7), result.stderr
    return result.returncode == 1


@pytest.mark.unsanitized
def test_who_is_a_user(site):
    def server(verb, *arguments):
        return site.root(f"rtnfs server {verb} {site.dir} {' '.join(arguments)}").stdout

    site.add_account("dave", 61002)
    site.add_account("erin@example.org", 61003)
    site.add_account("squatter", 1900000000)
    site.add_account("stranger", site.account.uid)  # a second name for alice's files
    partner = f"alice@{PARTNER}"
    admitted, refused = ["alice", "dave", "erin"], ["daemon", "stranger", partner, "alice/admin"]
    for number, name in enumerate(admitted + refused):
        site.kinit(name, str(number))
        assert is_user(site, str(number)) == (name in admitted), name
    assert is_user(site, "0", ALIAS)

    # Neither a ticket nor a new name for the account lets dave back in.
    server("remove-user", "dave")
    site.add_account("renamed", 61002)
    site.kinit("renamed")
    assert not is_user(site, "1")
    assert not is_user(site, "renamed")

    for name in (partner, "erin"):
        server("add-user", name)
    assert is_user(site, "5")
    report = json.loads(server("list-users", "--json"))
    assert [tuple(user.values()) for user in report.pop("users")] == [
        (partner, 1900000001, 1900000001, False),
        (f"dave@{REALM}", 61002, 61002, True),
        (f"erin@{REALM}", 61003, 61003, False),
    ]
    assert report == {"realm": REALM, "joined": True, "system_accounts": True, "admissions": []}

    server("add-user", "dave", "--reinstate")
    assert not is_user(site, "1")
    site.kinit("dave")
    assert is_user(site, "dave")

    site.root(f"sed -i '/ accounts$/d' {site.dir}/users")
    assert [is_user(site, tickets) for tickets in "02"] == [False, True]


@pytest.mark.unsanitized
def test_a_directory_of_accounts_that_hangs_holds_up_no_request(site, cleanup):
    site.add_account("dave", 61002)
    site.add_account("erin", 61003)
    access, pipe = site.raw_access("alice"), site.folder / "pipe"

    def connect():
        with site.host.entered():
            return cleanup.enter_context(PolicyClient(access, "alice"))

    def add(name):
        return alice.ask("group-add", group="team", members=[name]).get("error", "")

    alice = connect()
    alice.must("group-create", group="team", members=["dave"])
    os.mkfifo(pipe)
    site.root(f"mount --bind {pipe} /etc/passwd")  # opening it waits for a writer
    try:
        assert "directory of accounts is slow" in add("erin")
        assert add("dave") == ""
        connect().must("group-show", group="team")
    finally:
        site.root("umount -cl /etc/passwd")
        cleanup.callback(os.close, os.open(pipe, os.O_RDWR))
    wait_until(lambda: add("erin") == "")
    assert "unknown user" in add("stranger")


@pytest.mark.unsanitized
def test_large_tickets_and_other_realms_after_a_restore(site, cleanup):
    partner, restored = f"alice@{PARTNER}", site.folder / "restored"
    site.root(
        f"rtnfs server add-user {site.dir} {partner} && rtnfs server backup {site.dir} backup && "
        f"rtnfs server stop {site.dir} && rm -r nas.keytab {site.dir}/kdc && "
        f"rtnfs server restore backup {restored}"
    )
    cleanup.callback(lambda: assert_no_report(site.stop_server(restored), "the restored server"))
    site.root(f"rtnfs server start {restored}")
    site.kadmin("modprinc +requires_preauth alice")
    site.kinit("alice")
    site.kinit(partner)

    def mount(host, name, key, tickets="alice"):
        site.user(f"mkdir ~/{name} && rtnfs mount {host}:/team ~/{name} {key}", tickets)
        cleanup.callback(site.user, f"rtnfs unmount ~/{name}", tickets)

    made = site.user(f"rtnfs init {NAS}:/team --passfile ~/passphrase").stdout.split()
    site.user(f"umask 77; echo {made[made.index('key:') + 1]} > ~/recovery")
    cache = site.account.home / "alice.tickets"
    assert cache.stat().st_size > 2 * 40000  # a ticket for the KDC and one for the server
    mount(NAS, "mine", "--passfile ~/recovery")
    site.user(
        f"rtnfs key add {NAS}:/team guest --user {partner} --passfile ~/recovery "
        "--recipient $(rtnfs identity new ~/guest.key)"
    )
    identity = f"--identity ~/guest.key --volume-id {made[made.index('id:') + 1]}"
    mount(ALIAS, "theirs", f"{identity} -o actimeo=0", partner)
    site.user(
        "cd ~/mine && umask 7 && for name in modes group sealed; do echo $name > $name; done && "
        f"rtnfs group create . guests {partner} && rtnfs acl set group @guests:read && "
        f"rtnfs acl set sealed --sealed {partner}:read"
    )
    result = site.user("cd ~/theirs && cat modes group sealed", partner, code=1)
    assert result.stdout == "group\nsealed\n"
    assert "modes: Permission denied" in result.stderr
    complaint = site.user("rtnfs acl show ~/theirs/group", partner, code=4).stderr
    assert f"no principal for it on {ALIAS}" in complaint

    # /plain takes krb5p under any of the server's names.
    site.user(
        f"mkdir ~/plain && rtnfs mount {ALIAS}:/plain ~/plain -o plain,sec=krb5p && "
        "touch ~/plain/file; rtnfs unmount ~/plain"
    )
    assert (restored / "plain/file").stat().st_uid == site.account.uid
