"""Passphrases and recovery keys, through init and mount."""

import os
import re
import signal
import time
import uuid

import pytest

from support import keys
from support.commands import CHECKOUT, RTNFS, refusal, rtnfs, run
from support.mount import PASSPHRASE
from support.terminal import Terminal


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
def test_a_second_implementation_opens_the_record(make_volume, server, suite, number):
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
    (scratch / "first").write_text("\ufeffcafe\u0301\r\n")
    (scratch / "second").write_text("caf\u00e9\r\n", encoding="utf-16")
    rtnfs("init", new_share, *profile, "--passfile", scratch / "first")
    assert keys.unlock(record_of(server, new_share).read_bytes(), "caf\u00e9").epoch_keys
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
    (scratch / "pass").write_text("word")
    with (scratch / "input").open() as stdin:
        rtnfs("init", new_share, *profile, "--extpass", "cat; echo word", stdin=stdin)
        rtnfs("init", f"{new_share}2", *profile, "--passfile", scratch / "pass", stdin=stdin)
        assert "--passfile" in refusal("init", f"{new_share}3", *profile, stdin=stdin, code=2)
        assert stdin.read() == "for the next command\n"
    assert keys.unlock(record_of(server, new_share).read_bytes(), "word").epoch_keys


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        (["--passfile", "absent"], 1, "cannot read passphrase file 'absent'"),
        (["--passfile", "/dev/null"], 2, "is empty"),
        (["--passfile", "/dev/zero"], 2, "too long"),
        (["--extpass", "echo half; exit 9"], 1, "exit code 9"),
        (["--extpass", "yes"], 2, "too long"),
    ],
)
def test_a_bad_source_creates_nothing(server, new_share, profile, scratch, source, code, words):
    assert words in refusal("init", new_share, *profile, *source, code=code, cwd=scratch)
    assert not record_of(server, new_share).parent.exists()


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_no_volume_without_its_recovery_key(server, new_share, profile, redirection):
    command = [RTNFS, "init", new_share, *profile, "--extpass", "echo word"]
    result = run("sh", "-c", f'"$@" {redirection}', "sh", *command, code=1)
    assert "cannot print the recovery key" in result.stderr
    assert not record_of(server, new_share).parent.exists()


def test_the_prompts(new_share, profile, scratch, cleanup):
    for second, code, ending in [("hunter3", 2, "differ"), ("hunter2", 0, "is ready")]:
        terminal = Terminal(cleanup, "init", new_share, *profile)
        terminal.answer("New passphrase: ", "hunter2\n")
        terminal.answer("Repeat the passphrase: ", f"{second}\n")
        terminal.expect(ending)
        assert terminal.process.wait(30) == code
        assert "hunter" not in terminal.shown
        assert terminal.echoes()

    terminal = Terminal(cleanup, "mount", new_share, scratch, *profile)
    terminal.answer("Passphrase or recovery key: ", "hunter2\n")
    assert terminal.process.wait(30) == 0
    assert os.path.ismount(scratch)
    rtnfs("unmount", scratch)


def test_an_interrupted_prompt_restores_echo(new_share, profile, cleanup):
    terminal = Terminal(cleanup, "init", new_share, *profile)
    terminal.expect("New passphrase: ")
    assert not terminal.echoes()
    terminal.answer("New passphrase: ", "\x03")
    assert terminal.process.wait(30) == -signal.SIGINT
    assert terminal.echoes()
