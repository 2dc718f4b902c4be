"""A volume's published ledger, from docs/reference/format.md. It shares no code with rtnfs."""

import hmac
import struct
from collections import namedtuple
from itertools import pairwise

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from support import keys
from support.keys import Fields, Newer, require

FOLDER, INDEX = "rtnfs.ledger", "rtnfs.ledger.index"
GONE, BY_WRITER = 1, 2
ENTRY, MARK, MACHINE, UNDONE = "16s16sQQIHB", "QIIH32s32s", "QQQI", "32sII"
ENTRY_BYTES, SEGMENT_ENTRIES, INDEX_ENTRIES = 55, 8192, 256
WITH_LEDGER = 2**48

Entry = namedtuple("Entry", "id digest generation writer author epoch flags")
Machine = namedtuple("Machine", "id position time author")
Mark = namedtuple("Mark", "serial epoch min_epoch admins admin_key digest")


class Outdated(Exception):
    """Something is authentic, but the published ledger shows that it is not the latest."""


def author_of(principal):
    return int.from_bytes(keys.sha256(principal.encode())[:4])


def segment_name(digest):
    return f"{FOLDER}.{digest.hex()}"


def pack(layout, rows):
    return b"".join(struct.pack(f">{layout}", *row) for row in rows)


def unpack_entries(data):
    require(len(data) % ENTRY_BYTES == 0, "an entry is cut short")
    entries = [Entry(*row) for row in struct.iter_unpack(f">{ENTRY}", data)]
    require(all(a.id < b.id for a, b in pairwise(entries)), "their order")
    return entries


class Index:
    """With no bytes, that of a volume which has none. `runs` are lists of digests and counts."""

    def __init__(self, stored=None):
        self.position = self.era_start = self.forgotten = 0
        self.era, self.machines, self.undone, self.runs, self.entries = b"", [], [], [], []
        self.record = Mark(0, 0, 0, 0, b"", b"")
        if stored is None:
            return
        fields = Fields(stored[:-32])
        require(fields.take("8s") == b"RTNFSPUB", "this is no index")
        if fields.take("H") > 1:
            raise Newer("the published ledger")
        self.position, self.volume_id = fields.take("Q32s")
        self.record = Mark(*fields.take(MARK))
        self.era_start, self.era = fields.take("Q"), fields.counted("I")
        self.machines = [Machine(*fields.take(MACHINE)) for _ in range(fields.take("H"))]
        self.forgotten = fields.take("Q")
        self.undone = [fields.take(UNDONE) for _ in range(fields.take("H"))]
        for _ in range(fields.take("H")):
            self.runs.append([fields.take("32sH") for _ in range(fields.take("H"))])
        self.entries = unpack_entries(fields.counted("I"))
        require(not fields.read(), "the index has trailing bytes")

    def sealed(self, volume_keys):
        """Give the stored bytes, MAC and all."""
        body = struct.pack(">8sHQ32s", b"RTNFSPUB", 1, self.position, self.volume_id)
        body += pack(MARK, [self.record]) + struct.pack(">QI", self.era_start, len(self.era))
        body += self.era + len(self.machines).to_bytes(2) + pack(MACHINE, self.machines)
        body += struct.pack(">QH", self.forgotten, len(self.undone)) + pack(UNDONE, self.undone)
        body += len(self.runs).to_bytes(2)
        body += b"".join(len(run).to_bytes(2) + pack("32sH", run) for run in self.runs)
        body += (len(self.entries) * ENTRY_BYTES).to_bytes(4) + pack(ENTRY, sorted(self.entries))
        secret = volume_keys.epoch_key(self.record.epoch)
        return body + hmac.digest(
            keys.derive(self.volume_id, secret, "rtnfs ledger"), body, "sha256"
        )

    def advance(self, machine_id, principal):
        """Make it the next publication, of that machine and person."""
        self.position += 1
        others = [machine for machine in self.machines if machine.id != machine_id]
        self.machines = [Machine(machine_id, self.position, 0, author_of(principal)), *others]
        return self

    def includes(self, head):
        position, machine_id, epoch = head
        if position > self.position or epoch > self.record.epoch:
            return False
        latest = {machine.id: machine.position for machine in self.machines}
        return position < self.era_start or position <= latest.get(machine_id, self.forgotten)


class Published:
    """The checked published ledger in a stored volume's folder. `entries` is by object id."""

    def __init__(self, volume_keys, stored):
        self.folder = stored / FOLDER
        self.entries = {}
        path = self.folder / INDEX
        self.index = Index(path.read_bytes() if path.exists() else None)
        if self.index.position:
            self._authenticate(volume_keys, path.read_bytes())
        record = volume_keys.record
        if record.serial > self.index.record.serial and not self.index.includes(record.head):
            raise Outdated("the published ledger")
        self._add(self.index.entries)
        for digest, count in (name for run in self.index.runs for name in run):
            path = self.folder / segment_name(digest)
            require(path.exists(), "a segment is missing")
            data = path.read_bytes()
            require((keys.sha256(data), len(data)) == (digest, count * ENTRY_BYTES), "a segment")
            self._add(unpack_entries(data))

    def _authenticate(self, volume_keys, stored):
        index, record = self.index, volume_keys.record
        require(index.volume_id == record.volume_id, "the index is another volume's")
        if index.record.serial > record.serial:
            raise Outdated("the volume record")
        require(hmac.compare_digest(index.sealed(volume_keys), stored), "the index's MAC")
        if index.era:
            statement, signatures = index.era[:-128], (index.era[-128:-64], index.era[-64:])
            start, _, _, *mark, former_key = Fields(statement).take(f"QQQ{MARK}32s")
            require(start == index.era_start, "the era's start")
            for key, signature in zip((Mark(*mark).admin_key, former_key), signatures, strict=True):
                message = b"rtnfs era\0" + record.volume_id + statement
                Ed25519PublicKey.from_public_bytes(key).verify(signature, message)

    def _add(self, entries):
        for entry in entries:
            rivals = entry, self.entries.get(entry.id, entry)
            self.entries[entry.id] = max(rivals, key=lambda e: (e.generation, e.flags, e.digest))

    def check(self, stored):
        """Raise Outdated unless the StoredObject can have come from all that is published."""
        entry = self.entries.get(stored.id)
        if entry and entry.digest == keys.sha256(stored.header)[:16]:
            return
        if not self.index.includes(stored.head):
            raise Outdated("the published ledger")
        if not entry:
            return
        may_have_left = entry.generation <= stored.horizon or (
            entry.writer < WITH_LEDGER and len(stored.writers) == 8
        )
        shows = dict(stored.writers).get(entry.writer, 0) >= entry.generation
        is_later = stored.generation > entry.generation and stored.epoch >= entry.epoch
        if not (is_later and (shows or may_have_left)):
            raise Outdated("it")


def add_run(index, folder, entries):
    """Store entries as a run of segments, and name that in the index."""
    entries, run = sorted(entries), []
    for at in range(0, len(entries), SEGMENT_ENTRIES):
        data = pack(ENTRY, entries[at : at + SEGMENT_ENTRIES])
        run.append((keys.sha256(data), len(data) // ENTRY_BYTES))
        (folder / segment_name(run[-1][0])).write_bytes(data)
    index.runs.append(run)
