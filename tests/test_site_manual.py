"""Runs the steps of docs/guide/sites.md, on a realm and a Ganesha that rtnfs did not set up."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from support.commands import BUILD, CHECKOUT, assert_no_report, run
from support.server import kill_and_wait
from support.site import NAS, PASSWORD, Site
from support.waiting import wait_until
from support.wire import Client, Status, walk

PLUGINS = next(Path("/usr/lib").glob("*/ganesha"))
DROP_IN = "/etc/systemd/system/nfs-ganesha.service.d/rtnfs.conf"

# What the site had before: an ordinary export, for people with system accounts.
GANESHA_CONF = """NFS_CORE_PARAM {{
  Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; {more}
}}
NFS_KRB5 {{ PrincipalName = "nfs@nas.example.org"; }}
NFSv4 {{ Graceless = true; RecoveryRoot = "{folder}/recovery"; }}
EXPORT {{
  Export_Id = 1; Path = "{folder}/data"; Pseudo = /data; Access_Type = RW; SecType = sys, krb5p;
  FSAL {{ Name = VFS; }}
}}
"""


class Reader:
    """Does as the page says. Only the server's folder and the libraries lie elsewhere."""

    def __init__(self, site, cleanup):
        self.site = site
        self.page = (CHECKOUT / "docs/guide/sites.md").read_text()
        self.libraries = site.folder / "lib"
        self.libraries.mkdir()
        for name in ("ganesha-fsal/libfsalrtp.so", "ganesha-fsal/hook/librtnfs-hook.so"):
            (self.libraries / Path(name).name).symlink_to(BUILD / name)
        site.root(f"ln -s {site.dir} /run/server")  # short enough for the address of a socket
        self.ganesha = None
        cleanup.callback(lambda: assert_no_report(site.stop_server(site.dir), "the server"))
        cleanup.callback(self.stop_ganesha)

    def follow(self, heading):
        section = re.search(rf"(?ms)^## {heading}\n(.*?)(^## |\Z)", self.page)[1]
        section = section.replace("/srv/rtnfs/run/", "/run/server/run/")
        section = section.replace("/srv/rtnfs", str(self.site.dir))
        section = section.replace("/usr/lib/rtnfs", str(self.libraries))
        blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", section)
        assert blocks
        for kind, block in blocks:
            if kind != "console":
                self.add_to_file(block.split()[1], block)
                continue
            for step in re.split(r"(?m)^(?=\w+[#$] )", block)[1:]:
                first, *expected = step.splitlines()
                assert self.type(*first.split(" ", 1)).splitlines()[: len(expected)] == expected

    def add_to_file(self, path, text):
        """A setting goes into the file's own block of that name, if it has one."""
        before = self.site.root(f"cat {path}; rm {path}", code=None).stdout
        for line, opening, setting in re.findall(r"(?m)^((\w+ \{)(.*)\})$", text):
            if opening in before:
                before, text = before.replace(opening, opening + setting), text.replace(line, "")
        self.site.append(path, before + text)

    def type(self, prompt, command):
        if command == "systemctl restart nfs-ganesha":
            self.restart_ganesha()
        if command.startswith("systemctl "):
            return ""
        if prompt == "alice$":
            return self.site.user(command, input=PASSWORD + "\n").stdout
        result = self.site.root(command)
        assert "warning" not in result.stderr
        return result.stdout

    def restart_ganesha(self):
        """As systemd would, with the page's drop-in and Debian's options but for the log."""
        self.stop_ganesha()
        unit = dict(re.findall(r"(?m)^(\w+)=(.*)", self.site.root(f"cat {DROP_IN}").stdout))
        command = unit["ExecStart"]
        if (shim := BUILD / "ganesha-fsal/hook/librtnfs-dlopen.so").exists():
            runtime = run("cc", "-print-file-name=libasan.so").stdout.strip()
            options = "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0:$ASAN_OPTIONS"
            command = command.replace("LD_PRELOAD=", f"{options} LD_PRELOAD={shim}:{runtime}:")
        log = self.site.folder / "ganesha.log"
        options = shlex.quote(f"-L {log} -f /etc/ganesha/ganesha.conf -N NIV_EVENT")
        self.site.root(
            f"mkdir -p /run/ganesha; export {unit['Environment']}; OPTIONS={options}; "
            f"{command} >/dev/null 2>&1"
        )
        ask = "cat /run/ganesha/ganesha.pid"
        self.ganesha = int(wait_until(lambda: self.site.root(ask, code=None).stdout))
        wait_until(lambda: "NFS SERVER INITIALIZED" in log.read_text(), 60, "Ganesha")

    def stop_ganesha(self):
        if self.ganesha:
            with suppress(ProcessLookupError):
                kill_and_wait(self.ganesha)
            print((self.site.folder / "ganesha.log").read_text()[-6000:])
        self.ganesha = None


@pytest.fixture
def reader(new_folder, make_account, cleanup):
    site = Site(new_folder("site"), make_account(), cleanup)
    site.add_people("alice", "bob")
    site.start_kdc()
    reader = Reader(site, cleanup)
    cleanup.callback(site.user, "rtnfs unmount --force ~/notes", code=None)
    reader.follow("Making the keys")
    return reader


def owners_of_volume(site):
    paths = (site.dir / "export/notes").rglob("*")
    return {path.stat().st_uid for path in paths if not path.name.startswith("rtnfs.ledger")}


@pytest.mark.unsanitized
def test_an_ordinary_user_mounts_with_kinit_alone(reader):
    site = reader.site
    reader.follow("Joining the realm")
    reader.follow("Mounting")
    assert site.user("id -u").stdout.strip() == str(site.account.uid) != "0"
    assert owners_of_volume(site) == {site.account.uid}
    pids = json.loads(site.root(f"rtnfs server status {site.dir} --json").stdout)["pids"]
    assert {name for name, pid in pids.items() if not pid} == {"kdc"}
    site.root(f"rtnfs server status {site.dir}")
    assert [site.listens(port) for port in (2049, 2050, 2051)] == [True, False, True]

    reader.follow("Changing the keys")
    site.user("rtnfs acl show ~/notes/plan")  # with the ticket for the old key
    site.kinit("alice")
    site.user("rtnfs acl show ~/notes/plan && echo more >> ~/notes/plan && rtnfs unmount ~/notes")


@pytest.mark.unsanitized
def test_the_export_is_added_to_a_sites_own_ganesha(reader, cleanup):
    site, data = reader.site, reader.site.folder / "data"
    data.mkdir()
    data.chmod(0o1777)
    # Ganesha will not start on a host that has only loopback addresses.
    site.host.ip("address add 127.0.0.2/8 dev lo", "address add fd00::1/128 dev lo")
    is_old = "V4." in run("ganesha.nfsd", "-v").stdout
    more = "" if is_old else "Allow_Set_Io_Flusher_Fail = true;"
    site.append("/etc/ganesha/ganesha.conf", GANESHA_CONF.format(folder=site.folder, more=more))
    site.root(
        "cp nas.keytab /etc/krb5.keytab && rm -f /etc/idmapd.conf && "
        f"cp -a {PLUGINS} plugins && rm -f plugins/libfsalrtp.so && mount --bind plugins {PLUGINS}"
    )
    site.append("/etc/idmapd.conf", "[General]\nDomain = example.org\n")
    site.append("/etc/group", "staffers:*:62000:alice\n")
    run("install", "-d", "-m770", "-g62000", data / "staff")

    reader.follow("Adding to your Ganesha")
    reader.follow("Mounting")
    assert owners_of_volume(site) == {site.account.uid}
    site.root(f"rtnfs server status {site.dir}")
    scrape, up = f"rtnfs server metrics {site.dir}", r'(?m)^rtnfs_server_up.*daemon="nfs".* 1$'
    wait_until(lambda: re.search(up, site.root(scrape).stdout), what="Ganesha's metrics")
    site.user("cd ~/notes && mkdir -p a/b && cp plan a/b && mv a/b c && rm -r a && ls c/plan")

    # The guard is in force.
    site.kinit("bob")
    site.root(f"rtnfs server admit {site.dir} notes bob")
    site.user("echo mine > ~/notes/diary && rtnfs acl set ~/notes/diary")
    site.user(f"mkdir ~/bobs && rtnfs mount {NAS}:/notes ~/bobs --passfile ~/passphrase", "bob")
    cleanup.callback(site.user, "rtnfs unmount --force ~/bobs", "bob")
    assert site.user("cat ~/bobs/plan", "bob").stdout == "ship in May\n"
    assert "Permission denied" in site.user("cat ~/bobs/diary", "bob", code=1).stderr

    site.root(f"rtnfs server backup {site.dir} backup && test -d backup/export/notes")

    # The table's ids are good for no other export.
    with site.host.entered(), Client(site.raw_access("bob"), "bob") as bob:
        assert [bob.status(*walk(path)) for path in ("/rtnfs", "/data")] == [
            Status.OK,
            Status.NOENT,
        ]

    # The table shuts alice out of the volumes. The site's export still knows her and her groups.
    site.root(f"rtnfs server remove-user {site.dir} alice")
    verify = f"rtnfs verify {NAS}:/notes --passfile ~/passphrase"
    assert "has removed them" in site.user(verify, code=7).stderr
    for sec in ("krb5p", "sys"):
        folder = "staff" if sec == "krb5p" else "."
        site.user(
            f"mkdir -p ~/data && rtnfs mount {NAS}:/data ~/data -o plain,sec={sec} && "
            f"echo hello > ~/data/{folder}/{sec}; result=$?; rtnfs unmount ~/data; exit $result"
        )
        assert (data / folder / sec).stat().st_uid == site.account.uid
    assert (data / "staff/krb5p").stat().st_gid == 100
