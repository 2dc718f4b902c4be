"""ONC RPC with sys, krb5p and rt-privacy: a second implementation of docs/reference/protocol.md."""

import base64
import itertools
import os
import socket
import struct
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import gssapi
from cryptography.hazmat.primitives.poly1305 import Poly1305

NFS_PROGRAM = 100003
AUTH_NONE, AUTH_SYS, RPCSEC_GSS = 0, 1, 6
DATA, INIT, CONTINUE_INIT, DESTROY = range(4)
SERVICES = {"krb5p": 3, "krb5rt": 5}
BADCRED, REJECTEDCRED, TOOWEAK, CREDPROBLEM, CTXPROBLEM = 1, 2, 5, 13, 14
GARBAGE_ARGS, SYSTEM_ERR = 4, 5
LAST_FRAGMENT = 1 << 31
MESSAGE_MAX = 4 << 20

_environment = threading.Lock()


def u32(*values):
    return struct.pack(f">{len(values)}I", *values)


def u64(*values):
    return struct.pack(f">{len(values)}Q", *values)


def padded(data):
    return data + bytes(-len(data) % 4)


def opaque(data):
    data = data.encode() if isinstance(data, str) else bytes(data)
    return u32(len(data)) + padded(data)


class Payload(bytes):
    """An opaque<> among a call's arguments that may travel as a chunk."""


class Reader:
    """XDR. `chunks` maps a position to the bytes that were taken out there."""

    def __init__(self, data, chunks=None):
        self.data, self.position, self.chunks = data, 0, chunks or {}

    def take(self, size):
        assert self.position + size <= len(self.data), "the message is cut short"
        self.position += size
        return self.data[self.position - size : self.position]

    def u32(self):
        return int.from_bytes(self.take(4), "big")

    def u64(self):
        return int.from_bytes(self.take(8), "big")

    def opaque(self):
        size = self.u32()
        if self.position in self.chunks:
            assert len(self.chunks[self.position]) == size
            return self.chunks[self.position]
        return self.take(size + -size % 4)[:size]

    def array(self, read):
        return [read() for _ in range(self.u32())]

    def rest(self):
        return self.take(len(self.data) - self.position)


class Denied(Exception):
    """AUTH_ERROR, with its auth_stat."""

    def __init__(self, status):
        super().__init__(status)
        self.status = status


class NotExecuted(Exception):
    """An accepted reply other than SUCCESS, with its accept_stat."""

    def __init__(self, status):
        super().__init__(status)
        self.status = status


def read_profile(path):
    """Return a profile's settings, with the keytab as bytes."""
    settings = {}
    for line in Path(path).read_text().splitlines():
        key, equals, value = line.partition(" = ")
        if equals:
            settings[key] = settings.get(key, "") + value
    return settings | {"keytab": base64.b64decode(settings["keytab"])}


def write_kerberos_files(profile, host, folder):
    """Write a profile out as the krb5.conf and keytab that Kerberos's own tools read."""
    settings = read_profile(profile)
    config, keytab = Path(folder, "krb5.conf"), Path(folder, "keytab")
    keytab.write_bytes(settings["keytab"])
    config.write_text(
        f"[libdefaults]\ndefault_realm = {settings['realm']}\nudp_preference_limit = 1\n"
        "dns_lookup_kdc = false\ndns_lookup_realm = false\n"
        'dns_canonicalize_hostname = false\nrdns = false\nqualify_shortname = ""\n'
        f"[realms]\n{settings['realm']} = {{\nkdc = {host}:{settings['kdc_port']}\n}}\n"
    )
    return config, keytab


def start_contexts(profile, host, count):
    """Log in with a profile. Return pairs of a GSS context and its first token."""
    settings = read_profile(profile)
    own, service = (
        gssapi.Name(settings[key], gssapi.NameType.kerberos_principal)
        for key in ("principal", "service")
    )
    flag = gssapi.RequirementFlag
    with _environment, tempfile.TemporaryDirectory() as folder:
        config, keytab = write_kerberos_files(profile, host, folder)
        with mock.patch.dict(os.environ, KRB5_CONFIG=str(config)):
            store = {"client_keytab": str(keytab), "ccache": f"MEMORY:{folder}"}
            options = {
                "name": service,
                "creds": gssapi.Credentials(name=own, usage="initiate", store=store),
                "mech": gssapi.MechType.kerberos,
                "flags": [flag.mutual_authentication, flag.confidentiality, flag.integrity],
            }
            contexts = [gssapi.SecurityContext(**options) for _ in range(count)]
            return [(context, context.step()) for context in contexts]


@dataclass
class Call:
    """An encoded call. Change its parts before sending it to make a bad one."""

    xid: int
    sequence: int
    header: bytes
    verifier: bytes
    body: bytes
    tail: bytes = b""

    def __bytes__(self):
        return self.header + self.verifier + self.body + self.tail


class Connection:
    """One TCP connection with one security context. `sec` is "krb5rt", "krb5p" or "sys"."""

    def __init__(self, host, port, sec, profile=None, uid=0, gid=0):
        self.address, self.sec = (host, port), sec
        self.socket = None
        self.last_reply = b""
        self.handle = b""
        self.sequences = itertools.count(1)
        self._xids = itertools.count(1)
        self._sys = u32(0) + opaque("test") + u32(uid, gid, 0)
        self.reconnect()
        if sec != "sys":
            try:
                self._establish(*start_contexts(profile, host, 1)[0])
            except Denied:
                self.close()
                raise

    def reconnect(self):
        """Replace the TCP connection, keeping the context."""
        self.close()
        self.socket = socket.create_connection(self.address, timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unclaimed = {}

    def close(self):
        if self.socket:
            self.socket.close()

    def _header(self, xid, procedure, control, sequence):
        start = u32(xid, 0, 2, NFS_PROGRAM, 4, procedure)
        if self.sec == "sys":
            return start + u32(AUTH_SYS) + opaque(self._sys)
        credential = u32(1, control, sequence, SERVICES[self.sec]) + opaque(self.handle)
        return start + u32(RPCSEC_GSS) + opaque(credential)

    def encode_init(self, token):
        xid = next(self._xids)
        return Call(xid, 0, self._header(xid, 0, INIT, 0), u32(AUTH_NONE, 0), opaque(token))

    def _establish(self, context, token):
        call = self.encode_init(token)
        self.send(call)
        verifier, results = self.accepted(call)
        self.handle = results.opaque()
        major, minor, self.window = results.u32(), results.u32(), results.u32()
        assert major == 0, (major, minor)
        context.step(results.opaque())
        context.verify_signature(u32(self.window), verifier)
        self.context = context

    def wrap(self, plain):
        return opaque(self.context.wrap(plain, True).message)

    def encode(self, parts=(), procedure=1, chunks=True, sequence=None, control=DATA):
        """Make a Call from XDR bytes and Payloads."""
        xid = next(self._xids)
        sequence = next(self.sequences) if sequence is None else sequence
        header = self._header(xid, procedure, control, sequence)
        chunks = chunks and self.sec == "krb5rt"
        xdr, listed, tail = b"", [], b""
        for part in parts:
            if isinstance(part, Payload) and chunks:
                xdr += u32(len(part))
                listed.append(u32(len(xdr), len(part)))
                tail += padded(part)
            else:
                xdr += opaque(part) if isinstance(part, Payload) else part
        if self.sec == "sys":
            return Call(xid, sequence, header, u32(AUTH_NONE, 0), xdr)
        plain = u32(sequence)
        if self.sec == "krb5rt":
            plain += u32(chunks, len(listed)) + b"".join(listed)
        if listed:
            key = os.urandom(32)
            plain += key + Poly1305.generate_tag(key, tail)
        verifier = u32(RPCSEC_GSS) + opaque(self.context.get_signature(header))
        return Call(xid, sequence, header, verifier, self.wrap(plain + xdr), tail)

    def send(self, call):
        message = bytes(call)
        self.socket.sendall(u32(LAST_FRAGMENT | len(message)) + message)

    def _receive(self, size):
        data = bytearray()
        while len(data) < size:
            if not (piece := self.socket.recv(size - len(data))):
                raise ConnectionResetError("the server closed the connection")
            data += piece
        return bytes(data)

    def accepted(self, call):
        """Wait for the call's reply, keeping others. Return its verifier and its raw results."""
        while call.xid not in self.unclaimed:
            record, mark = b"", 0
            while not mark & LAST_FRAGMENT:
                mark = Reader(self._receive(4)).u32()
                record += self._receive(mark & ~LAST_FRAGMENT)
            self.unclaimed[Reader(record).u32()] = record
        self.last_reply = self.unclaimed.pop(call.xid)
        reply = Reader(self.last_reply[4:])
        assert reply.u32() == 1
        if reply.u32():
            assert reply.u32() == 1
            raise Denied(reply.u32())
        _, verifier, status = reply.u32(), reply.opaque(), reply.u32()
        if status:
            raise NotExecuted(status)
        return verifier, reply

    def wait(self, call):
        """Return a Reader of the call's verified results."""
        verifier, reply = self.accepted(call)
        if self.sec == "sys":
            return reply
        self.context.verify_signature(u32(call.sequence), verifier)
        unwrapped = self.context.unwrap(reply.opaque())
        plain, tail = Reader(unwrapped.message), Reader(reply.rest())
        assert unwrapped.encrypted and plain.u32() == call.sequence
        chunks = {}
        if self.sec == "krb5rt":
            allowed = plain.u32()
            for position, size in plain.array(lambda: (plain.u32(), plain.u32())):
                chunks[position] = tail.take(size + -size % 4)[:size]
            if chunks:
                assert allowed == 1
                Poly1305.verify_tag(plain.take(32), tail.data, plain.take(16))
        assert not tail.rest()
        return Reader(plain.rest(), chunks)

    def run(self, call):
        self.send(call)
        return self.wait(call)
