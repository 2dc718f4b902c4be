"""A second implementation of docs/keys.md, which shares no code with the product.

keys = unlock((volume.stored / "rtnfs.volume").read_bytes(), PASSPHRASE)
plain = open_block(keys.suite, keys.unwrap(epoch, wrapped), index, entry, stored)
"""

import hashlib
import hmac
import io
import re
import struct
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

from argon2.low_level import Type, hash_secret_raw
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

AES256, AES128 = 1, 2
PASSPHRASE_SLOT, RECOVERY_SLOT = 1, 2


class WrongKey(Exception):
    """No slot opens with what was typed."""


def sha256(data):
    return hashlib.sha256(data).digest()


def derive(volume_id, secret, label, context=b""):
    return HKDF(SHA256(), 32, volume_id, label.encode() + b"\0" + context).derive(secret)


def _public(private_key):
    return private_key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


class _Reader(io.BytesIO):
    def fields(self, layout):
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))

    def field(self, layout):
        return self.fields(layout)[0]

    def counted(self, length_layout):
        return self.field(f"{self.field(length_layout)}s")


class Slot:
    def __init__(self, reader):
        self.name = reader.counted("B").decode()
        self.principal = reader.counted("B").decode()
        self.kind, self.admin, self.created = reader.fields("BBQ")
        self.public_key, self.ephemeral_key, self.epoch_key = reader.fields("32s32s40s")
        self.admin_key = reader.field("40s") if self.admin else None
        self.protected_key = None


class Record:
    """A volume record whose signatures hold. `signed_size` is where its signature starts."""

    def __init__(self, stored):
        reader = _Reader(stored)
        assert reader.fields("8sHI") == (b"RTNFSVOL", 1, 0)
        self.optional_features, self.suite, self.serial = reader.fields("IBQ")
        self.root_id, self.epoch, self.min_epoch = reader.fields("16sII")
        admins, self.admin = reader.fields("H32s")
        self.volume_id = sha256(self.admin)
        for position in range(1, admins):
            successor, signature = reader.fields("32s64s")
            label = b"rtnfs admin successor\0"
            self._verify(signature, label + self.volume_id + position.to_bytes(2) + successor)
            self.admin = successor
        self.older_keys = [reader.field("40s") for _ in range(self.epoch - 1)]
        self.slots = [Slot(reader) for _ in range(reader.field("H"))]
        self.signed_size = reader.tell()
        self._verify(reader.field("64s"), stored[: self.signed_size])
        for slot in self.slots:
            slot.protected_key = reader.counted("I")
        assert reader.read() == b""

    def _verify(self, signature, message):
        Ed25519PublicKey.from_public_bytes(self.admin).verify(signature, message)


@dataclass
class Keys:
    """An unlocked volume. `epoch_keys` maps each epoch to its key."""

    record: Record
    slot: Slot
    epoch_keys: dict
    admin_key: Ed25519PrivateKey | None

    @property
    def suite(self):
        return self.record.suite

    def _derive(self, epoch, label, context=b""):
        return derive(self.record.volume_id, self.epoch_keys[epoch], label, context)

    def unwrap(self, epoch, wrapped):
        """Give the data key or name key that a header holds."""
        return aes_key_unwrap(self._derive(epoch, "rtnfs object keys"), wrapped)

    def open_seal(self, epoch, object_id, era, associated, sealed, purpose="header"):
        """Open a seal whose purpose is "header" or "spill"."""
        key = self._derive(epoch, f"rtnfs {purpose}", object_id + era.to_bytes(4))
        return AESGCM(key).decrypt(sealed[:12], sealed[12:], associated)


def recovery_bytes(typed):
    """Give the 20 bytes of a recovery key, or None if the text is not one."""
    digits = re.sub(r"[\s-]", "", typed.upper()).translate(str.maketrans("OIL", "011"))
    if not re.fullmatch(r"[0-9A-F]{48}", digits):
        return None
    code = bytes.fromhex(digits)
    return code[:20] if sha256(code[:20])[:4] == code[20:] else None


def _guard(slot, typed):
    """Give the input and the label from which the key that guards this slot is derived."""
    if slot.kind == PASSPHRASE_SLOT:
        memory, passes, lanes, salt, _ = struct.unpack(">III16s40s", slot.protected_key)
        password = unicodedata.normalize("NFC", typed).encode()
        stretched = hash_secret_raw(password, salt, passes, memory, lanes, 32, Type.ID, 0x13)
        return stretched, "rtnfs passphrase"
    return recovery_bytes(typed), "rtnfs recovery"


def _open_slot(record, slot, typed):
    volume_id = record.volume_id
    guard = derive(volume_id, *_guard(slot, typed), slot.public_key)
    private = X25519PrivateKey.from_private_bytes(aes_key_unwrap(guard, slot.protected_key[-40:]))
    assert _public(private) == slot.public_key
    shared = private.exchange(X25519PublicKey.from_public_bytes(slot.ephemeral_key))

    def granted(label, wrapped):
        kek = derive(volume_id, shared, label, slot.ephemeral_key + slot.public_key)
        return aes_key_unwrap(kek, wrapped)

    epoch_keys = {record.epoch: granted("rtnfs slot epoch key", slot.epoch_key)}
    for epoch in range(record.epoch - 1, 0, -1):
        kek = derive(volume_id, epoch_keys[epoch + 1], "rtnfs older epoch")
        epoch_keys[epoch] = aes_key_unwrap(kek, record.older_keys[epoch - 1])
    admin = None
    if slot.admin:
        seed = granted("rtnfs slot admin key", slot.admin_key)
        admin = Ed25519PrivateKey.from_private_bytes(seed)
        assert _public(admin) == record.admin
    return Keys(record, slot, epoch_keys, admin)


def unlock(stored, typed):
    """Open the bytes of a record with a passphrase or recovery key. Give its Keys."""
    record = Record(stored)
    kind = RECOVERY_SLOT if recovery_bytes(typed) else PASSPHRASE_SLOT
    for slot in record.slots:
        if slot.kind == kind:
            with suppress(InvalidUnwrap):
                return _open_slot(record, slot, typed)
    raise WrongKey


def hash_name(name_key, name):
    """Give the 16 bytes that a name, in bytes, is stored under. The server shows them in hex."""
    return hmac.digest(name_key, name, "sha256")[:16]


def cipher_key(suite, data_key):
    return data_key[: {AES256: 32, AES128: 16}[suite]]


def block_nonce(entry, stored):
    return bytes(a ^ b for a, b in zip(entry[:12], sha256(stored[:32])[:12], strict=True))


def open_block(suite, data_key, index, entry, stored):
    """Decrypt a stored block, given its 32-byte entry. Raises InvalidTag if either is wrong."""
    assert entry[29:] == struct.pack(">BH", 0, 4096)
    cipher = AESGCM(cipher_key(suite, data_key))
    associated = index.to_bytes(8) + entry[28:]
    return cipher.decrypt(block_nonce(entry, stored), stored + entry[12:28], associated)
