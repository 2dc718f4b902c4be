"""What the wire and the server's disk show."""

import os
import random

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from support import keys
from support.stored import BLOCK, place, stored_root

SECRETS = {
    "contents": b"the-contents-of-a-secret-file",
    "file name": b"a-secret-file-name",
    "directory name": b"a-secret-directory-name",
    "link target": b"a-secret-link-target",
}


def use_secrets(mount, folder):
    """Write every secret, then read each back from the server."""
    directory = os.path.join(os.fsencode(mount), folder, SECRETS["directory name"])
    os.makedirs(directory)
    files = {os.path.join(directory, SECRETS["file name"]): 1, directory + b"/large": 20000}
    links = {directory + b"/link": 1, directory + b"/long link": 200}
    for path, repeats in files.items():
        with open(path, "wb") as file:
            file.write(SECRETS["contents"] * repeats)
    for path, repeats in links.items():
        os.symlink(SECRETS["link target"] * repeats, path)
    mount.remount()
    assert len(os.listdir(os.path.dirname(directory))) == 1
    assert len(os.listdir(directory)) == 4
    for path, repeats in files.items():
        with open(path, "rb") as file:
            assert file.read() == SECRETS["contents"] * repeats
    for path, repeats in links.items():
        assert os.readlink(path) == SECRETS["link target"] * repeats


def everything_in(folder):
    """Give every name, link target, xattr and byte below a folder."""
    found = []
    for path in folder.iterdir():
        found.append(os.fsencode(path.name))
        if path.is_symlink():
            found.append(os.fsencode(os.readlink(path)))
            continue
        found += [name.encode() + os.getxattr(path, name) for name in os.listxattr(path)]
        found.append(path.read_bytes() if path.is_file() else everything_in(path))
    return b"\0".join(found)


def secrets_in(data):
    return {kind for kind, secret in SECRETS.items() if secret in data}


def test_neither_the_wire_nor_the_export_shows_a_secret(server, volume, mount, make_proxy):
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy)
    use_secrets(mounted, b"top")
    for size in (1, 1000):
        os.setxattr(mounted / "top", "user." + SECRETS["file name"].decode(), b"x")
        os.setxattr(mounted / "top", "user.note", SECRETS["contents"] * size)
        stored = everything_in(volume.stored)
        assert len(stored) > 500_000
        assert secrets_in(stored) == set()
    for recorded in (proxy.sent, proxy.received):
        assert len(recorded) > 500_000
        assert secrets_in(recorded) == set()


def test_the_same_search_finds_every_secret_on_a_plain_mount(server, mount_plain, make_proxy):
    proxy = make_proxy(server)
    use_secrets(mount_plain("sys", via=proxy), b"secrecy")
    for searched in (proxy.sent, proxy.received, everything_in(server.plain / "secrecy")):
        assert secrets_in(searched) == set(SECRETS)


def test_stored_blocks_travel_verbatim_and_the_rest_is_hidden(server, volume, mount, make_proxy):
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy)
    data = random.Random(1).randbytes(40 * BLOCK)
    (mounted / "file").write_bytes(data)
    mounted.remount()
    assert (mounted / "file").read_bytes() == data

    stored = stored_root(volume) / "file"
    in_the_rpc = [stored.path.name.encode(), volume.name.encode(), b"rtnfs.stage", b"rtnfs.dir"]
    in_the_rpc += [stored.id, stored.volume_id, stored.header[-16:]]
    for recorded in (proxy.sent, proxy.received):
        for index in range(40):
            assert stored.stored(place(0, index)) in recorded
        assert [part for part in in_the_rpc if part in recorded] == []


def test_writing_the_same_bytes_again_stores_other_ciphertext(volume, mounted):
    seen = set()
    for name in ("one", "one", "two"):
        with open(os.open(mounted / name, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(bytes(2 * BLOCK))
        stored = stored_root(volume) / name
        assert stored.contents() == bytes(2 * BLOCK)
        seen |= {stored.stored(at)[i : i + 16] for at in (0, 1) for i in range(0, BLOCK, 16)}
    assert len(seen) == 3 * 2 * BLOCK // 16


@pytest.mark.parametrize(("suite", "key_bytes"), [("aes256", 32), ("aes128", 16)])
def test_plain_aes_ctr_decrypts_a_stored_block(make_volume, mount, suite, key_bytes):
    volume = make_volume("--suite", suite)
    data = random.Random(2).randbytes(200 * BLOCK)
    (mount(volume) / "file").write_bytes(data)

    stored = stored_root(volume) / "file"
    entry, block = stored.entry(150), stored.stored(place(0, 150))
    counter = keys.block_nonce(entry, block) + (2).to_bytes(4)
    cipher = Cipher(algorithms.AES(stored.data_key(entry)[:key_bytes]), modes.CTR(counter))
    assert cipher.decryptor().update(block) == data[150 * BLOCK : 151 * BLOCK]
