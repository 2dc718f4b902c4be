"""A second implementation of docs/reference/keys.md, which shares no code with the product.

keys = unlock((volume.stored / "rtnfs.volume").read_bytes(), PASSPHRASE)
plain = open_block(keys.suite, keys.unwrap(epoch, wrapped, object_id), index, entry, stored)
"""

import base64
import hashlib
import hmac
import io
import re
import struct
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

from argon2.low_level import Type, hash_secret_raw
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

AES256, AES128 = 1, 2
PASSPHRASE_SLOT, RECOVERY_SLOT = 1, 2
ROLES = (None, "mirror", "reader", "contributor", "member", "editor")
HEIR, GUEST, DISMISSAL = 1, 2, 3


class WrongKey(Exception):
    """No slot opens with what was typed."""


class Damaged(Exception):
    """Stored bytes break a rule of the format, or are not authentic."""


class Sealed(Exception):
    """A block lies in a range whose key is wrapped only to others."""


class Newer(Exception):
    """Stored bytes are of a later version, or need a feature that the pages do not describe."""


NOT_AUTHENTIC = (Damaged, InvalidSignature, InvalidTag, InvalidUnwrap)


def require(condition, what):
    if not condition:
        raise Damaged(what)


def sha256(data):
    return hashlib.sha256(data).digest()


def derive(volume_id, secret, label, context=b""):
    return HKDF(SHA256(), 32, volume_id, label.encode() + b"\0" + context).derive(secret)


def public_key(private_key):
    return private_key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


class Fields(io.BytesIO):
    """Big-endian fields, in the notation of `struct`."""

    def take(self, layout):
        size = struct.calcsize(f">{layout}")
        data = self.read(size)
        require(len(data) == size, "a field is cut short")
        values = struct.unpack(f">{layout}", data)
        return values if len(values) > 1 else values[0]

    def counted(self, length_layout):
        return self.take(f"{self.take(length_layout)}s")

    def name(self):
        name = self.counted("B")
        require(0 not in name, "a name holds NUL")
        return name

    def text(self):
        return self.name().decode(errors="surrogateescape")


class Slot:
    def __init__(self, fields, has_roles):
        self.name, self.principal = fields.text(), fields.text()
        self.kind, flags, self.created = fields.take("BBQ")
        require(flags <= (63 if has_roles else 3), "a slot has unknown flags")
        self.admin = flags & 1
        self.public_key, self.ephemeral_key, self.epoch_key = fields.take("32s32s40s")
        self.admin_key = fields.take("40s") if self.admin else None
        self.maker = fields.text() if flags & 2 else None
        role, self.until, self.signing_key = fields.take("BQ32s") if has_roles else (4, 0, None)
        require(1 <= role <= 5, "a slot has an unknown role")
        self.role = ROLES[role]
        self.host = fields.text() if flags & 8 else None
        self.has_key = self.role != "mirror" and not flags & 32
        self.protected_key = self.heir = self.bequest = None


class PastEpoch:
    """Its wrapped key, and the slot whose removal or rotation ended it."""

    def __init__(self, fields, has_roles):
        self.wrapped_key = fields.take("40s")
        self.name, self.principal = fields.text(), fields.text()
        self.public_key, ending = fields.take("32sB")
        require(ending in ((0, 1, 2, 3, 4, 5, 6) if has_roles else (0, 1, 3)), "an unknown ending")
        self.heir, self.private_key = fields.take("32s40s") if ending & 3 == 1 else (None, None)


class Record:
    """A volume record whose signatures hold, with its amendments made.

    `signed_size` is where its signature starts, and `fixed_size` where its amendments end.
    """

    def __init__(self, stored):
        fields = Fields(stored)
        require(fields.take("8s") == b"RTNFSVOL", "this is no volume record")
        version, features = fields.take("HI")
        has_roles, has_head = features & 1, features & 2
        if version != 1 or features > 3:
            raise Newer("the volume record")
        self.optional_features, self.suite, self.serial = fields.take("IBQ")
        self.root_id, self.epoch, self.min_epoch = fields.take("16sII")
        require(1 <= self.min_epoch <= self.epoch <= 8192, "the epochs are out of range")
        admins, self.admin = fields.take("H32s")
        self.volume_id = sha256(self.admin)
        for position in range(1, admins):
            successor, signature = fields.take("32s64s")
            label = b"rtnfs admin successor\0"
            self._verify(signature, label + self.volume_id + position.to_bytes(2) + successor)
            self.admin = successor
        self.past = [PastEpoch(fields, has_roles) for _ in range(self.epoch - 1)]
        self.slots = [Slot(fields, has_roles) for _ in range(fields.take("H"))]
        self.head = fields.take("QQH") if has_head else (0, 0, 0)
        adoptions = fields.take("H") if has_roles else 0
        self.adopters = {fields.text(): fields.text() for _ in range(adoptions)}
        self.signed_size = fields.tell()
        self._verify(fields.take("64s"), stored[: self.signed_size])
        self.digest, self.fixed_size = sha256(stored[: self.signed_size]), fields.tell()
        while has_roles and (kind := fields.take("B")):
            self._amend(kind, fields, stored)
        for slot in self.slots:
            slot.protected_key = fields.counted("I")
            if slot.kind == PASSPHRASE_SLOT and not slot.heir and len(slot.protected_key) == 172:
                slot.heir, slot.bequest = struct.unpack("32s40s", slot.protected_key[68:140])
        require(not fields.read(), "the record has trailing bytes")

    def _amend(self, kind, fields, stored):
        """Check its signature, but not whether its signer had the right."""
        signer = self.slots[fields.take("H")]
        self.head = fields.take("QQH")
        signing_key = Ed25519PublicKey.from_public_bytes(signer.signing_key)
        if kind == HEIR:
            signer.heir, signer.bequest, signer.signing_key = fields.take("32s40s32s")
        elif kind == GUEST:
            self.slots.append(Slot(fields, has_roles=True))
        else:
            require(kind == DISMISSAL, "an amendment is of an unknown kind")
            self.slots[fields.take("H")].until = 1
        message = b"rtnfs amendment\0" + self.digest + stored[self.fixed_size : fields.tell()]
        signing_key.verify(fields.take("64s"), message)
        self.digest, self.fixed_size, self.serial = sha256(message), fields.tell(), self.serial + 1

    def _verify(self, signature, message):
        Ed25519PublicKey.from_public_bytes(self.admin).verify(signature, message)


class Invitation:
    def __init__(self, text):
        letters = re.sub("[^A-Za-z0-9+/]", "", text)
        decoded = base64.b64decode(re.search("BEGINRTNFSINVITATION(.*)ENDRTNFS", letters)[1])
        require(sha256(decoded[:-32]) == decoded[-32:], "the invitation's digest")
        fields = Fields(decoded)
        require(fields.take("H") == 1, "the invitation's version")
        self.address, self.ports = fields.counted("I").decode(), fields.take("3H")
        self.volume_id, self.serial, self.admins, self.admin = fields.take("32sQH32s")
        self.head = fields.take("QQH")
        self.lapses, self.principal = fields.take("Q"), fields.text()
        self.key, self.profile = fields.take("32s"), fields.counted("I")


@dataclass
class Keys:
    """An unlocked volume. `epoch_keys` is by epoch, and `private_keys` by public key."""

    record: Record
    slot: Slot
    private_keys: dict
    epoch_keys: dict
    admin_key: Ed25519PrivateKey | None

    @property
    def suite(self):
        return self.record.suite

    def epoch_key(self, epoch):
        require(epoch in self.epoch_keys, f"the record has no epoch {epoch}")
        return self.epoch_keys[epoch]

    def unwrap(self, epoch, wrapped, binding=b""):
        """Give a header's data key or name key. The binding is the object's id, if it is bound."""
        kek = object_kek(self.record.volume_id, self.epoch_key(epoch), binding)
        return aes_key_unwrap(kek, wrapped)

    def open_seal(self, epoch, object_id, era, associated, sealed, purpose="header"):
        """Open a seal whose purpose is "header" or "spill"."""
        key = seal_key(self.record.volume_id, self.epoch_key(epoch), purpose, object_id, era)
        return open_seal(key, associated, sealed)


def object_kek(volume_id, epoch_key, binding=b""):
    return derive(volume_id, epoch_key, "rtnfs object keys", binding)


def seal_key(volume_id, epoch_key, purpose, object_id, era):
    return derive(volume_id, epoch_key, f"rtnfs {purpose}", object_id + era.to_bytes(4))


def open_seal(key, associated, sealed):
    require(len(sealed) >= 28, "a seal is cut short")
    return AESGCM(key).decrypt(sealed[:12], sealed[12:], associated)


def older_epoch_key(volume_id, epoch_key, wrapped):
    return aes_key_unwrap(derive(volume_id, epoch_key, "rtnfs older epoch"), wrapped)


def recovery_bytes(typed):
    """Give the 20 bytes of a recovery key, or None if the text is not one."""
    digits = re.sub(r"[\s-]", "", typed.upper()).translate(str.maketrans("OIL", "011"))
    if not re.fullmatch(r"[0-9A-F]{48}", digits):
        return None
    code = bytes.fromhex(digits)
    return code[:20] if sha256(code[:20])[:4] == code[20:] else None


def identity_keys(text):
    """Give the private keys in the text of an identity file."""
    found = []
    for digits in re.findall(r"(?im)^[\s\ufeff]*AGE-SECRET-KEY-1([02-9AC-HJ-NP-Z]{58})\s*$", text):
        number = 0
        for digit in digits[:-6].lower():  # Bech32, whose last six digits are a checksum
            number = number << 5 | "qpzry9x8gf2tvdw0s3jn54khce6mua7l".index(digit)
        found.append((number >> 4).to_bytes(32))
    return found


def _guard(slot, typed):
    """Give the input and the label from which the key that guards this slot is derived."""
    if slot.kind == RECOVERY_SLOT:
        return recovery_bytes(typed), "rtnfs recovery"
    memory, passes, lanes, salt, _ = Fields(slot.protected_key).take("III16s40s")
    require(1 <= passes <= 8 and 1 <= lanes <= 8 and 8 * lanes <= memory <= 262144, "Argon2's cost")
    password = unicodedata.normalize("NFC", typed).encode()
    stretched = hash_secret_raw(password, salt, passes, memory, lanes, 32, Type.ID, 0x13)
    return stretched, "rtnfs passphrase"


def private_keys(record, typed):
    """Yield the X25519 private keys that a passphrase, a recovery key or an identity leads to."""
    if identities := identity_keys(typed):
        yield from identities
        return
    kind = RECOVERY_SLOT if recovery_bytes(typed) else PASSPHRASE_SLOT
    for slot in record.slots:
        if slot.kind == kind:
            with suppress(InvalidUnwrap, Damaged):
                guard = derive(record.volume_id, *_guard(slot, typed), slot.heir or slot.public_key)
                yield aes_key_unwrap(guard, slot.protected_key[:68][-40:])


def slot_secret(volume_id, slot, private, what):
    """Give what wraps a slot's "epoch" or "admin" key, or the seed of its "signing" key."""
    ephemeral = X25519PublicKey.from_public_bytes(slot.ephemeral_key)
    shared = X25519PrivateKey.from_private_bytes(private).exchange(ephemeral)
    return derive(volume_id, shared, f"rtnfs slot {what} key", slot.ephemeral_key + slot.public_key)


def granted_key(volume_id, slot, private, what):
    """Give a slot's "epoch" or "admin" key. Raises InvalidUnwrap for another's private key."""
    return aes_key_unwrap(slot_secret(volume_id, slot, private, what), getattr(slot, f"{what}_key"))


def former_key(volume_id, heirs_private, past):
    kek = derive(volume_id, heirs_private, "rtnfs former key", past.public_key)
    return aes_key_unwrap(kek, past.private_key)


def _agree(volume_id, private, ends, label, context):
    own = X25519PrivateKey.from_private_bytes(private)
    other = ends[public_key(own) == ends[0]]
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return derive(volume_id, shared, label, b"".join(ends) + sha256(context))


def peer_key(volume_id, private, ends, context, wrapped):
    """Open a wrap between two public keys, (sender, receiver), with the private key of either."""
    return aes_key_unwrap(_agree(volume_id, private, ends, "rtnfs peer", context), wrapped)


def attestation_tag(volume_id, private, ends, message):
    return _agree(volume_id, private, ends, "rtnfs attestation", message)[:16]


def later_key(volume_id, epoch_key, data_key, binding=b""):
    return derive(volume_id, epoch_key, "rtnfs later data key", data_key + binding)


def sealed_block_key(volume_id, range_key, data_key):
    return derive(volume_id, range_key, "rtnfs sealed block", data_key)


def _open_slot(record, slot, private):
    volume_id = record.volume_id
    epoch_keys = {record.epoch: granted_key(volume_id, slot, private, "epoch")}
    for epoch in range(record.epoch - 1, 0, -1):
        wrapped = record.past[epoch - 1].wrapped_key
        epoch_keys[epoch] = older_epoch_key(volume_id, epoch_keys[epoch + 1], wrapped)
    admin = None
    if slot.admin:
        admin = Ed25519PrivateKey.from_private_bytes(granted_key(volume_id, slot, private, "admin"))
        require(public_key(admin) == record.admin, "a slot holds another admin key")
    held = {slot.public_key: private}
    for past in reversed(record.past):
        if past.heir in held:
            held[past.public_key] = former_key(volume_id, held[past.heir], past)
    return Keys(record, slot, held, epoch_keys, admin)


def open_record(record, candidates):
    """Give the Keys of the first of these X25519 private keys that has a slot."""
    for private in candidates:
        public = public_key(X25519PrivateKey.from_private_bytes(private))
        for slot in record.slots:
            if slot.has_key and slot.public_key == public:
                return _open_slot(record, slot, private)
            if slot.has_key and slot.heir == public:
                kek = derive(record.volume_id, private, "rtnfs former key", slot.public_key)
                return _open_slot(record, slot, aes_key_unwrap(kek, slot.bequest))
    raise WrongKey


def unlock(stored, typed, volume_id=None):
    """Open the bytes of a record with a passphrase, a recovery key or an identity file's text."""
    record = Record(stored)
    require(volume_id in (None, record.volume_id), "this is another volume")
    return open_record(record, private_keys(record, typed))


def hash_name(name_key, name):
    """Give the 16 bytes that a name, in bytes, is stored under. The server shows them in hex."""
    return hmac.digest(name_key, name, "sha256")[:16]


def cipher_key(suite, data_key):
    return data_key[: {AES256: 32, AES128: 16}[suite]]


def block_nonce(entry, stored):
    return bytes(a ^ b for a, b in zip(entry[:12], sha256(stored[:32])[:12], strict=True))


def run_of(index, entry):
    """Give the first block, the blocks and the places of a block's run. A plain one is its own."""
    if int.from_bytes(entry[30:]) == 4096:
        return index, 1, 1
    if entry[30] >> 5 != 1:
        raise Newer("a block's codec")
    blocks, places = entry[30] % 32, entry[31]
    require(0 < places < blocks <= 16 and index % 16 < blocks and entry[28] < 64, "a run's entry")
    return index - index % 16, blocks, places


def decompress(padded, size):
    import zstandard  # only a compressed volume needs it

    require(padded.startswith(zstandard.FRAME_HEADER), "a run has no frame")
    try:
        with zstandard.ZstdDecompressor().stream_reader(padded) as bounded:
            require(len(bounded.read(size + 1)) == size, "a run is too long or too short")
        whole = zstandard.ZstdDecompressor().decompressobj()
        plain = whole.decompress(padded)
    except zstandard.ZstdError as error:
        require(False, f"a run's frame: {error}")
    padding = whole.unused_data
    require(whole.eof and len(padding) < 4096 and not any(padding), "a run's padding")
    return plain


def open_block(suite, data_key, index, entry, stored):
    """Decrypt a block from its run's bytes and its entry. Raises InvalidTag if either is wrong."""
    first, blocks, _ = run_of(index, entry)
    cipher = AESGCM(cipher_key(suite, data_key))
    associated = first.to_bytes(8) + entry[28:]
    plain = cipher.decrypt(block_nonce(entry, stored), stored + entry[12:28], associated)
    if blocks == 1:
        return plain
    return decompress(plain, blocks * 4096)[(index - first) * 4096 :][:4096]
