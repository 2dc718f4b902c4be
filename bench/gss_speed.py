"""Print the seconds that gss_wrap and gss_unwrap take for 1 MiB, in a running server's realm.

Usage: python3 -m bench.gss_speed SERVER_DIR KDC
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from gssapi.creds import Credentials
from gssapi.names import Name
from gssapi.raw.types import NameType
from gssapi.sec_contexts import SecurityContext

MESSAGE = os.urandom(1 << 20)
REPEATS = 15


def contexts(keytab: Path, realm: str) -> tuple[SecurityContext, SecurityContext]:
    """The NFS service is at both ends, so the session key has the type that clients get."""
    name = Name(f"nfs/rtnfs@{realm}", NameType.kerberos_principal)
    store: dict[bytes | str, bytes | str] = {"ccache": "MEMORY:bench"}
    store |= {"client_keytab": str(keytab), "keytab": str(keytab)}
    own = Credentials(name=name, usage="initiate", store=store)
    client = SecurityContext(name=name, creds=own, usage="initiate")
    server = SecurityContext(creds=Credentials(usage="accept", store=store))
    client.step(server.step(client.step()))
    return client, server


def main(server_folder: Path, kdc: str) -> None:
    realm = (server_folder / "kdc/realm").read_text().strip()
    with tempfile.NamedTemporaryFile("w", dir=server_folder.parent) as config:
        config.write(f"[libdefaults]\nudp_preference_limit = 1\n[realms]\n{realm} = {{\n")
        config.write(f"kdc = {kdc}\n}}\n")
        config.flush()
        os.environ["KRB5_CONFIG"] = f"{config.name}:{server_folder}/run/krb5.conf"
        os.environ["KRB5RCACHETYPE"] = "none"
        client, server = contexts(server_folder / "kdc/nfs.keytab", realm)
    wraps, unwraps = [], []
    for _ in range(REPEATS):
        began = time.process_time()
        wrapped = client.wrap(MESSAGE, encrypt=True)
        middle = time.process_time()
        unwrapped = server.unwrap(wrapped.message)
        wraps.append(middle - began)
        unwraps.append(time.process_time() - middle)
        if not wrapped.encrypted or unwrapped.message != MESSAGE:
            sys.exit("the message did not come through sealed")
    print(median(wraps), median(unwraps))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
