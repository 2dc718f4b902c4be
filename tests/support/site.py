"""A site with a realm of its own, made with MIT's tools alone, on a host that reaches no other."""

import base64
import os
import subprocess
from types import SimpleNamespace

from support.commands import RTNFS, run
from support.network import Host
from support.server import User
from support.waiting import wait_until

REALM = "EXAMPLE.ORG"
PARTNER = "PARTNER.ORG"
NAS = "nas.example.org"
ALIAS = "files.example.org"
PASSWORD = "open sesame"
SERVER_DIR = "srv/" + "x" * 108  # too long for the address of a socket

KRB5_CONF = f"""[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
udp_preference_limit = 1
spake_preauth_groups = edwards25519
[realms]
{REALM} = {{
kdc = 127.0.0.1
}}
{PARTNER} = {{
kdc = 127.0.0.1
}}
[domain_realm]
.example.org = {REALM}
"""


class Site:
    """One machine is the KDC, the server and the client. Its /etc and /run are its own.

    `account` is an ordinary local user there, whose name is alice. `dir` is for the server.
    Tickets of a principal with +requires_preauth are over 40,000 bytes, as a large PAC makes them.
    """

    def __init__(self, folder, account, cleanup):
        self.folder = folder
        self.dir = folder / SERVER_DIR
        self.account = account
        self.host = Host(cleanup)
        self._cleanup = cleanup
        self._furnish()
        self._realms = []
        self.add_realm(REALM)

    def _furnish(self):
        etc, account = self.folder / "etc", self.account
        layers = f"lowerdir=/etc,upperdir={etc}/upper,workdir={etc}/work"
        etc.mkdir()
        self.root(
            f"mount -t tmpfs tmpfs {etc} && mkdir {etc}/upper {etc}/work && "
            f"mount -t overlay -o {layers} overlay /etc && mount -t tmpfs tmpfs /run && "
            "mount -t tmpfs tmpfs /var/lib/nfs && "
            "rm -rf /etc/krb5.keytab /etc/krb5.conf /etc/hosts /etc/ganesha/* && "
            "ln -sf /proc/self/mounts /etc/mtab"
        )
        self.append("/etc/krb5.conf", KRB5_CONF)
        self.append("/etc/hosts", f"127.0.0.1 localhost {NAS} {ALIAS}\n")
        self.add_account("alice", account.uid)
        (account.home / "passphrase").write_text("correct horse battery staple\n")
        os.chown(account.home / "passphrase", account.uid, account.gid)
        (account.home / "passphrase").chmod(0o600)

    def _environment(self, rtnfs, **more):
        return {
            "PATH": f"{rtnfs.parent}:/usr/sbin:/usr/bin",
            "KRB5_CONFIG": "/etc/krb5.conf",
            "KRB5_KDC_PROFILE": self.folder / "kdc.conf",
            **more,
        }

    def root(self, script, **options):
        """Run a shell command as root, in the site's folder."""
        command = self.account.command("env", f"--chdir={self.folder}", "sh", "-c", root=True)
        with self.host.entered():
            return run(*command, script, env=self._environment(RTNFS), **options)

    def user(self, script, tickets="alice", **options):
        """Run a shell command as the ordinary user, with the tickets and state of that name."""
        home = self.account.home
        env = self._environment(
            self.account.rtnfs,
            KRB5CCNAME=f"FILE:{home}/{tickets}.tickets",
            XDG_STATE_HOME=f"{home}/{tickets}.state",
            XDG_CACHE_HOME=f"{home}/{tickets}.cache",
        )
        with self.host.entered():
            return self.account.run("sh", "-c", script, env=env, **options)

    def append(self, path, text):
        self.root(f"mkdir -p $(dirname {path}) && cat >> {path}", input=text)

    def add_account(self, name, uid, gid=100):
        self.append("/etc/passwd", f"{name}:*:{uid}:{gid}::/nonexistent:/bin/sh\n")

    def add_realm(self, realm):
        """Call before start_kdc."""
        padding = "".join(f"spake_preauth_indicator = {n}{'x' * 1500}\n" for n in range(28))
        with (self.folder / "kdc.conf").open("a") as config:
            config.write(
                f"[realms]\n{realm} = {{\ndatabase_name = {self.folder}/{realm}.db\n"
                f"key_stash_file = {self.folder}/{realm}.stash\n{padding}}}\n"
            )
        self.root(f"kdb5_util -r {realm} create -s -P master")
        self._realms.append(realm)

    def kadmin(self, *requests, realm=REALM):
        result = self.root(f"kadmin.local -r {realm} -p admin", input="\n".join(requests) + "\n")
        assert "while" not in result.stderr, result.stderr

    def add_people(self, *names, realm=REALM):
        self.kadmin(*(f'addprinc -pw "{PASSWORD}" {name}' for name in names), realm=realm)

    def start_kdc(self):
        realms = [word for realm in self._realms for word in ("-r", realm)]
        command = self.account.command("krb5kdc", "-n", *realms, root=True)
        env = os.environ | {name: str(value) for name, value in self._environment(RTNFS).items()}
        with self.host.entered():
            kdc = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL)
        self._cleanup.enter_context(kdc)
        self._cleanup.callback(kdc.kill)
        wait_until(lambda: self.listens(88), what="the site's KDC")

    def listens(self, port):
        return bool(self.host.run("ss", "-Hltn", f"sport = :{port}"))

    def kinit(self, principal, tickets=None):
        self.user(f"kinit {principal}", tickets or principal, input=PASSWORD + "\n")

    def raw_access(self, name):
        """Give what wire.Client takes for a server, with this one user."""
        self.kadmin(f"ktadd -norandkey -k {name}.keytab {name}")
        keytab = base64.b64encode((self.folder / f"{name}.keytab").read_bytes()).decode()
        user = User(name, f"{name}@{REALM}", 0, 0, self.folder / f"{name}.profile")
        user.profile.write_text(
            f"realm = {REALM}\nprincipal = {user.principal}\nservice = nfs/{NAS}@{REALM}\n"
            f"kdc_port = 88\nkeytab = {keytab}\n"
        )
        return SimpleNamespace(host="127.0.0.1", port=2049, users={name: user})

    def stop_server(self, folder):
        """Stop what `rtnfs server` runs from this folder, and give its logs."""
        if (folder / "server.conf").exists():
            self.root(f"rtnfs server stop {folder}")
        return "".join(log.read_text(errors="replace") for log in folder.glob("log/*.log"))
