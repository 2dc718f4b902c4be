"""A krb5p server with a window of its own choice, which passes calls on to a real one as sys."""

import socket
import threading
from contextlib import closing, suppress

import gssapi

from support import rpc
from support.rpc import Reader, opaque, u32


class Gateway:
    """Pass it to mount_plain as `via`. While `silent`, it answers no call, and counts it as `lost`.

    A proxy could not do this, since the window is signed.
    """

    def __init__(self, server, window):
        self.silent = False
        self.lost = 0
        self._server, self._window = server, window
        store = {"keytab": str(server.dir / "kdc/nfs.keytab"), "rcache": "none:"}
        self._credentials = gssapi.Credentials(usage="accept", store=store)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        contexts = {}
        behind = rpc.Connection(self._server.host, self._server.port, "sys")
        with suppress(OSError), client, client.makefile("rb") as stream, closing(behind):
            while mark := stream.read(4):
                call = Reader(stream.read(Reader(mark).u32() & ~rpc.LAST_FRAGMENT))
                if reply := self._answer(call, contexts, behind):
                    client.sendall(u32(rpc.LAST_FRAGMENT | len(reply)) + reply)

    def _answer(self, call, contexts, behind):
        xid, *_, procedure, _ = [call.u32() for _ in range(7)]
        credential = Reader(call.opaque())
        _, control, sequence, _ = [credential.u32() for _ in range(4)]
        call.u32(), call.opaque()
        if control == rpc.INIT:
            handle = u32(len(contexts))
            context = contexts[handle] = gssapi.SecurityContext(creds=self._credentials)
            signed = self._window
            results = opaque(handle) + u32(0, 0, signed) + opaque(context.step(call.opaque()))
        elif self.silent:
            self.lost += 1
            return None
        else:
            context, signed, results = contexts[credential.opaque()], sequence, b""
            if control == rpc.DATA:
                arguments = context.unwrap(call.opaque()).message[4:]
                plain = behind.run(behind.encode([arguments], procedure)).rest()
                results = opaque(context.wrap(u32(sequence) + plain, True).message)
        verifier = u32(rpc.RPCSEC_GSS) + opaque(context.get_signature(u32(signed)))
        return u32(xid, 1, 0) + verifier + u32(0) + results
