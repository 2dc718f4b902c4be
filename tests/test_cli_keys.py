"""Passphrases and recovery keys, through init and mount."""

import os
import re
import signal
import struct
import time
import uuid

import pytest
from argon2.low_level import Type, hash_secret_raw
from cryptography.hazmat.primitives.keywrap import aes_key_wrap

from support import keys
from support.commands import CHECKOUT, RTNFS, refusal, rtnfs, run
from support.mount import PASSPHRASE, Volume
from support.terminal import Terminal

# The shapes that `age-keygen -pq` writes. Debian's age is older than that option.
POST_QUANTUM_KEY = "AGE-SECRET-KEY-PQ-1" + "Q" * 58
POST_QUANTUM_RECIPIENT = "age1pq1" + "q" * 1952
POST_QUANTUM_FILE = f"# public key: {POST_QUANTUM_RECIPIENT}\n{POST_QUANTUM_KEY}\n"


def printed(output, title):
    return re.search(rf"(?m)^{title}: (\S+)", output)[1]


def record_of(server, share):
    return server.export / share.partition(":/")[2] / "rtnfs.volume"


@pytest.fixture
def new_share(server):
    return f"{server.host}:/k{uuid.uuid4().hex[:12]}"


@pytest.fixture
def profile(server):
    return ["--profile", server.users["alice"].profile]


@pytest.mark.parametrize(("suite", "number"), [("aes256", keys.AES256), ("aes128", keys.AES128)])
def test_a_second_implementation_opens_the_record(make_volume, server, monkeypatch, suite, number):
    monkeypatch.setattr(Volume, "has_real_cost", True)
    volume = make_volume("--suite", suite)
    stored = record_of(server, volume.share).read_bytes()
    opened = keys.unlock(stored, PASSPHRASE)
    recovered = keys.unlock(stored, printed(volume.output, "Recovery key"))
    assert opened.record.volume_id.hex() == printed(volume.output, "Volume id")
    assert opened.suite == number
    assert opened.epoch_keys == recovered.epoch_keys
    assert (opened.slot.name, recovered.slot.name) == ("alice", "@recovery")
    assert opened.slot.principal == server.users["alice"].principal
    assert abs(opened.slot.created - time.time()) < 600
    assert opened.admin_key and recovered.admin_key
    assert struct.unpack_from(">III", opened.slot.protected_key) == (64 * 1024, 3, 4)


def test_a_second_implementation_opens_the_frozen_vectors():
    lines = (CHECKOUT / "keymgmt" / "vectors.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    vector = {name: bytes.fromhex(value) for name, value in rows}
    opened = keys.unlock(vector["record"], vector["recovery_key"].decode())
    key = opened.unwrap(1, vector["wrapped_key"])
    assert keys.hash_name(key, b"hello.txt") == vector["name_hash"]
    for purpose in ("header", "spill"):
        sealed = vector[f"{purpose}_seal"]
        assert opened.open_seal(1, opened.record.root_id, 2, b"clear", sealed, purpose) == b"mode"
    block = keys.open_block(opened.suite, key, 2**32 + 9, vector["entry"], vector["block"])
    assert block == b"round-trip privacy".ljust(4096, b"\0")


def test_a_passphrase_file_as_windows_saves_it(server, new_share, profile, scratch, mount_share):
    (scratch / "first").write_text(f"\ufeff{PASSPHRASE} cafe\u0301\r\n")
    (scratch / "second").write_text(f"{PASSPHRASE} caf\u00e9\r\n", encoding="utf-16")
    rtnfs("init", new_share, *profile, "--passfile", scratch / "first")
    assert keys.unlock(
        record_of(server, new_share).read_bytes(), f"{PASSPHRASE} caf\u00e9"
    ).epoch_keys
    assert os.listdir(mount_share(new_share, [*profile, "--passfile", scratch / "second"])) == []


def test_the_recovery_key_mounts_however_it_is_spaced(volume, mount):
    key = printed(volume.output, "Recovery key")
    volume.passfile.write_text(" " + key.lower().replace("-", "\r\n", 1).replace("-", "  "))
    assert mount(volume).status()["volume_id"] == printed(volume.output, "Volume id")


def test_wrong_keys_are_told_apart(volume, scratch):
    key = printed(volume.output, "Recovery key")
    for typed, words in [
        (PASSPHRASE.upper(), "wrong passphrase; try again"),
        (PASSPHRASE + " ", "ends with a space"),
        (key[:-1] + "AB"[key[-1] == "A"], "typing mistake"),
        ("000102-030405-060708-090A0B-0C0D0E-0F1011-1213E7-AEBF57", "another volume"),
    ]:
        volume.passfile.write_text(typed)
        assert words in refusal("mount", volume.share, scratch, *volume.access(), code=3)
        assert not os.path.ismount(scratch)


def test_an_altered_record_is_an_integrity_failure(server, volume, scratch):
    path = record_of(server, volume.share)
    path.write_bytes(path.read_bytes().replace(b"alice", b"mally", 1))
    assert "forged" in refusal("mount", volume.share, scratch, *volume.access(), code=6)


def test_standard_input_is_never_read(server, new_share, profile, scratch):
    (scratch / "input").write_text("for the next command\n")
    (scratch / "pass").write_text(PASSPHRASE)
    with (scratch / "input").open() as stdin:
        rtnfs("init", new_share, *profile, "--extpass", f"cat; echo {PASSPHRASE}", stdin=stdin)
        rtnfs("init", f"{new_share}2", *profile, "--passfile", scratch / "pass", stdin=stdin)
        assert "--passfile" in refusal("init", f"{new_share}3", *profile, stdin=stdin, code=2)
        assert stdin.read() == "for the next command\n"
    assert keys.unlock(record_of(server, new_share).read_bytes(), PASSPHRASE).epoch_keys


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        (["--passfile", "absent"], 1, "cannot read passphrase file 'absent'"),
        (["--passfile", "/dev/null"], 2, "is empty"),
        (["--passfile", "/dev/zero"], 2, "too long"),
        (["--extpass", "echo half; exit 9"], 1, "exit code 9"),
        (["--extpass", "yes"], 2, "too long"),
        (["--extpass", "echo a"], 2, "rtnfs passphrase new"),
    ],
)
def test_a_bad_source_creates_nothing(server, new_share, profile, scratch, source, code, words):
    assert words in refusal("init", new_share, *profile, *source, code=code, cwd=scratch)
    assert not record_of(server, new_share).parent.exists()


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_no_volume_without_its_recovery_key(server, new_share, profile, redirection):
    command = [RTNFS, "init", new_share, *profile, "--extpass", f"echo {PASSPHRASE}"]
    result = run("sh", "-c", f'"$@" {redirection}', "sh", *command, code=1)
    assert "cannot print the recovery key" in result.stderr
    assert not record_of(server, new_share).parent.exists()


def test_the_prompts(new_share, profile, scratch, cleanup):
    for second, code, ending in [("correct", 2, "differ"), (PASSPHRASE, 0, "is ready")]:
        terminal = Terminal(cleanup, "init", new_share, *profile)
        terminal.answer("New passphrase: ", f"{PASSPHRASE}\n")
        terminal.answer("Repeat the passphrase: ", f"{second}\n")
        terminal.expect(ending)
        assert terminal.process.wait(30) == code
        assert "correct" not in terminal.shown
        assert terminal.echoes()

    terminal = Terminal(cleanup, "mount", new_share, scratch, *profile)
    terminal.answer("Passphrase or recovery key: ", f"{PASSPHRASE}\n")
    assert terminal.process.wait(30) == 0
    assert os.path.ismount(scratch)
    rtnfs("unmount", scratch)


def test_a_prompt_refuses_a_weak_passphrase_and_makes_one(server, new_share, profile, cleanup):
    terminal = Terminal(cleanup, "init", new_share, *profile)
    terminal.answer("New passphrase: ", "hunter2\n")
    terminal.expect("too weak")
    terminal.answer("New passphrase: ", "\n")
    terminal.expect("Repeat the passphrase: ")
    made = re.search(r"Your passphrase is (\S+)", terminal.shown)[1]
    terminal.answer("Repeat the passphrase: ", f"{made}\n")
    terminal.expect("is ready")
    assert keys.unlock(record_of(server, new_share).read_bytes(), made).epoch_keys


def test_no_command_sets_a_weak_passphrase(make_volume, scratch):
    volume, weak = make_volume(), scratch / "weak"
    before = record_of(volume.server, volume.share).read_bytes()
    options = [*volume.quick_access(), "--new-passfile", weak]
    for command, text in [
        (["passwd", volume.share], "a"),
        (["passwd", volume.share], "Summer2024!"),
        (["passwd", volume.share], "p\u00e4ssw\u00f6rd123"),
        (["passwd", volume.share], "\u043f\u0430\u0440\u043e\u043b\u044c"),
        (["passwd", volume.share], "ab" * 1000),
        (["passwd", volume.share], volume.name),
        (["add", volume.share, "bob"], "a"),
    ]:
        weak.write_text(text)
        assert "too weak" in refusal("key", *command, *options, code=2), text
    weak.write_text(rtnfs("identity", "new", scratch / "identity").stdout)
    assert "public key" in refusal("key", "passwd", volume.share, *options, code=2)
    assert record_of(volume.server, volume.share).read_bytes() == before


def test_a_passphrase_is_made_in_a_private_file(server, new_share, profile, scratch):
    first, second = scratch / "first", scratch / "second"
    for path in (first, second):
        assert rtnfs("passphrase", "new", path).stdout == ""
    text = first.read_text()
    assert re.fullmatch(r"(\w{4}-){4}\w{4}\n", text) and text != second.read_text()
    assert first.stat().st_mode & 0o777 == 0o600
    assert "already exists" in refusal("passphrase", "new", first)
    rtnfs("init", new_share, *profile, "--passfile", first)
    assert keys.unlock(record_of(server, new_share).read_bytes(), text.strip()).epoch_keys


@pytest.mark.parametrize("old", ["a", POST_QUANTUM_KEY])
def test_a_passphrase_that_could_not_be_set_today_still_opens(volume, old):
    path = record_of(volume.server, volume.share)
    stored = path.read_bytes()
    opened = keys.unlock(stored, PASSPHRASE)
    slot, salt = opened.slot, os.urandom(16)
    stretched = hash_secret_raw(old.encode(), salt, 1, 8, 1, 32, Type.ID)
    guard = keys.derive(opened.record.volume_id, stretched, "rtnfs passphrase", slot.public_key)
    wrapped = aes_key_wrap(guard, opened.private_keys[slot.public_key])
    protected = struct.pack(">III", 8, 1, 1) + salt + wrapped
    path.write_bytes(stored.replace(slot.protected_key, protected))
    rtnfs("key", "list", volume.share, *volume.access()[:2], "--extpass", f"echo {old}")


def test_post_quantum_keys_are_named_and_passed_over(volume, new_share, profile, scratch):
    def names_them(text):
        return "post-quantum" in text and "unsupported" in text and POST_QUANTUM_KEY not in text

    file, adding = scratch / "identity", ["key", "add", volume.share, "laptop", "--user", "alice"]
    classic = rtnfs("identity", "new", file).stdout.strip()
    both = POST_QUANTUM_FILE + "AGE-PLUGIN-YUBIKEY-1QQQQQQ\n" + file.read_text()
    sources = [["--identity", file], ["--extpass", f"cat {file}"]]
    for text in (POST_QUANTUM_FILE, POST_QUANTUM_KEY):
        file.write_text(text)
        assert names_them(refusal("identity", "show", file, code=2))
        for source in sources:
            assert names_them(refusal("init", new_share, *profile, *source, code=2))
            assert names_them(refusal("key", "list", volume.share, *profile, *source, code=2))
    adding += [*volume.quick_access(), "--recipient"]
    assert names_them(refusal(*adding, POST_QUANTUM_RECIPIENT, code=2))
    assert "age plugin" in refusal(*adding, "age1yubikey1" + "q" * 59, code=2)

    rtnfs(*adding, classic)
    file.write_text(both)
    assert rtnfs("identity", "show", file).stdout.split() == [classic]
    for source in sources:
        assert names_them(rtnfs("key", "list", volume.share, *profile, *source).stderr)


def test_an_interrupted_prompt_restores_echo(new_share, profile, cleanup):
    terminal = Terminal(cleanup, "init", new_share, *profile)
    terminal.expect("New passphrase: ")
    assert not terminal.echoes()
    terminal.answer("New passphrase: ", "\x03")
    assert terminal.process.wait(30) == -signal.SIGINT
    assert terminal.echoes()
