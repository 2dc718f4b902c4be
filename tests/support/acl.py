"""Block ACLs: a raw client of the policy service, and three people who share a volume."""

import errno
import hashlib
import json
import os
import tempfile
import uuid

from support.commands import refusal, rtnfs
from support.rpc import Connection, opaque, u32

BLOCK = 4096
PROGRAM = 0x2052544E
DENIED = 7
USERS = ("alice", "bob", "carol")


class PolicyClient(Connection):
    """One user's connection to a Server's policy service (docs/reference/policy.md)."""

    def __init__(self, server, user, service="rtnfs-policy/"):
        self.user = server.users[user]
        with tempfile.NamedTemporaryFile("w") as profile:
            profile.write(self.user.profile.read_text().replace("= nfs/", f"= {service}"))
            profile.flush()
            super().__init__(server.host, server.port + 2, "krb5rt", profile.name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _header(self, *arguments):
        header = super()._header(*arguments)
        return header[:12] + u32(PROGRAM, 1) + header[20:]

    def ask_text(self, text):
        return json.loads(self.run(self.encode([opaque(text)], chunks=False)).opaque())

    def ask(self, op, **fields):
        return self.ask_text(json.dumps({"op": op, **fields}))

    def must(self, op, **fields):
        reply = self.ask(op, **fields)
        assert "error" not in reply, reply
        return reply

    def items(self, op, **fields):
        """Give the items of every page."""
        reply = self.must(op, **fields)
        more = self.items(op, **fields | {"from": reply["next"]}) if "next" in reply else []
        return reply["items"] + more


def invented_file(user):
    """The identity of a file that does not exist, which is all the same to the service."""
    return {
        "volume": os.urandom(32).hex(),
        "object": os.urandom(16).hex(),
        "creator": user.principal,
    }


def audit_lines(server):
    with (server.dir / "policy/state/audit.log").open() as log:
        return [json.loads(line) for line in log if line.endswith("\n")]


def key_of(file):
    """Give the name of the mark for a file's identity."""
    creator = file["creator"].encode()
    ids = bytes.fromhex(file["volume"] + file["object"])
    return hashlib.sha256(ids + bytes([len(creator)]) + creator).hexdigest()


def marks(server):
    return set(os.listdir(server.dir / "policy/state/guarded"))


def pattern(block):
    return (b"block %d. " % block * BLOCK)[:BLOCK]


def succeeds(action, *arguments):
    """Whether it works. The only failure allowed is EACCES."""
    try:
        action(*arguments)
    except OSError as error:
        if error.errno != errno.EACCES:
            raise
        return False
    return True


class Person:
    """Someone's view of one file, through their own mount."""

    def __init__(self, mount, folder, name):
        self.mount = mount
        self.folder = mount / folder
        self.path = self.folder / name

    def acl(self, verb, *arguments, blocks=None, **options):
        extent = ["--blocks", blocks] if blocks else []
        return rtnfs("acl", verb, self.path, *extent, *arguments, **options).stdout

    def refused(self, verb, *arguments, code=DENIED):
        """Run a command that must fail and change nothing, and give its line."""
        before = self.rules()
        line = refusal("acl", verb, self.path, *arguments, code=code)
        assert self.rules() == before
        return line

    def show(self):
        return json.loads(self.acl("show", "--json"))

    def mark(self):
        return key_of(self.show()["file"])

    def rules(self):
        return self.show()["rules"]

    def read(self, block):
        with self.path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), BLOCK, block * BLOCK)

    def write(self, block, data=None):
        fd = os.open(self.path, os.O_WRONLY)
        try:
            assert os.pwrite(fd, data or pattern(block), block * BLOCK) == len(
                data or pattern(block)
            )
            os.fsync(fd)
        finally:
            os.close(fd)

    def _read_pattern(self, block):
        assert self.read(block) == pattern(block)

    def rights(self, *blocks):
        """Try each block, and give "-" for no access, "r" for reading and "w" for both."""
        letters = {(False, False): "-", (True, False): "r", (True, True): "w"}
        return "".join(
            letters[succeeds(self._read_pattern, block), succeeds(self.write, block)]
            for block in blocks
        )


class Team:
    """alice, bob and carol, each with a mount of one volume, and a folder that all may write."""

    def __init__(self, volume, mounts):
        self.volume = volume
        self.server = volume.server
        self.mounts = mounts
        self.folder = uuid.uuid4().hex
        (mounts[0] / self.folder).mkdir()
        (mounts[0] / self.folder).chmod(0o777)

    def file(self, name="file", blocks=40, mode=0o600):
        """Make a file of alice's, and give the three Persons."""
        people = self.people(name)
        people[0].path.write_bytes(b"".join(map(pattern, range(blocks))))
        people[0].path.chmod(mode)
        return people

    def people(self, name):
        return [Person(mount, self.folder, name) for mount in self.mounts]


def identity(node):
    """What the service knows a Node by."""
    header = node.header
    return {
        "volume": header.volume.hex(),
        "object": header.object_id.hex(),
        "creator": header.principal,
    }
