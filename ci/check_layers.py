"""Check that dependencies between folders point one way, that the core does no I/O, and that the
server links no key code.

Usage: check_layers.py CHECKOUT [BUILD]
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may include besides itself and common/: whole folders, or single headers.
# A folder can only name those above it, which check_order enforces. A header that two folders
# share, one inside the other, has a row of its own.
LAYERS = {
    "common": "",
    "database": "",
    "format": "",
    "keymgmt": "format",
    "object": "format keymgmt",
    "rpcsec_gss": "",
    "policy": "format rpcsec_gss",
    "policy/daemon": "database format rpcsec_gss policy",
    "client-module/credential": "format keymgmt",
    "client-module/nfs": "rpcsec_gss",
    "client-module/store": "",
    "client-module/store/nfs": "client-module/nfs client-module/store",
    "client-module/plain": "client-module/nfs client-module/store client-module/store/nfs",
    "client-module/fuse": "client-module/store",
    "client-module/ledger": "format keymgmt object",
    "client-module/published": "format keymgmt object client-module/nfs client-module/ledger",
    "ganesha-fsal/compat.h": "",
    "ganesha-fsal/hook": "rpcsec_gss ganesha-fsal/compat.h",
    "ganesha-fsal": "database format policy keymgmt/record.h keymgmt/proof.h keymgmt/roles.h "
    "keymgmt/era.h keymgmt/slot_format.h ganesha-fsal/compat.h ganesha-fsal/hook",
    "client-module/source": "format keymgmt/testing.h object client-module/nfs "
    "ganesha-fsal/journal/frame.h ganesha-fsal/journal/redo.h",
    "client-module/spool": "format keymgmt client-module/nfs client-module/store",
    "client-module/cache": "format keymgmt object",
    "client-module/volume": "format keymgmt object rpcsec_gss client-module/nfs "
    "client-module/cache "
    "client-module/store client-module/store/nfs client-module/ledger client-module/source "
    "client-module/spool client-module/published",
    "tools/spool": "keymgmt client-module/spool",
    "tools/walker": "keymgmt client-module/nfs client-module/store client-module/volume",
    "tools/verify": "client-module/store tools/walker",
    "tools/repair": "format keymgmt object client-module/nfs client-module/store "
    "client-module/ledger client-module/published client-module/source client-module/volume "
    "tools/walker tools/verify",
    "tools/rekey": "format keymgmt object client-module/nfs client-module/store "
    "client-module/volume tools/walker",
    "tools/diff": "format object client-module/store client-module/volume tools/walker",
    "tools/pin": "format keymgmt client-module/nfs client-module/cache client-module/store "
    "client-module/volume tools/walker",
    "tools/restore": "format client-module/store/store.h tools/walker/walker.h",
    "tools/decrypt": "format keymgmt object client-module/ledger client-module/source "
    "client-module/published tools/walker/walker.h database ganesha-fsal/snapshot/catalog.h",
    "tools/mirror": "database format keymgmt object rpcsec_gss/client.h policy client-module/nfs "
    "client-module/published client-module/volume/records.h",
    "tools/ledger": "keymgmt object client-module/nfs client-module/ledger client-module/published "
    "client-module/volume tools/walker",
    "client-module/share": "format/stage.h keymgmt rpcsec_gss client-module/nfs "
    "client-module/ledger client-module/published client-module/cache client-module/volume "
    "tools/rekey",
    "client-module/daemon": "format keymgmt object policy client-module/credential "
    "client-module/store client-module/plain client-module/volume client-module/fuse "
    "client-module/published client-module/share client-module/cache tools/diff tools/pin "
    "tools/rekey",
    "exporter": "",
    "server": "format keymgmt/record.h rpcsec_gss/profile.h policy/protocol.h policy/bundle.h "
    "database ganesha-fsal/snapshot/catalog.h "
    "ganesha-fsal/journal/gate.h ganesha-fsal/journal/redo.h ganesha-fsal/manage/message.h "
    "ganesha-fsal/usage/census.h ganesha-fsal/usage/limits.h ganesha-fsal/usage/row.h exporter",
    "cli": "format keymgmt object policy rpcsec_gss client-module/nfs client-module/store "
    "client-module/plain client-module/volume client-module/fuse client-module/ledger "
    "tools/verify tools/repair tools/decrypt tools/rekey client-module/credential "
    "tools/walker tools/ledger client-module/share client-module/daemon exporter "
    "client-module/spool tools/spool client-module/published tools/diff/diff.h tools/restore "
    "tools/mirror",
    "cli/server": "format server cli/command.h cli/options.h cli/output.h cli/verify_report.h "
    "cli/snapshot/keeper.h",
}

# Libraries whose headers only some folders may include.
LIBRARIES = {
    "fuse": "client-module/fuse",
    "sqlite3": "client-module/ledger database server",
    "argon2": "keymgmt",
    "zstd": "object",
    "sodium/": "keymgmt",
    "gssapi/": "rpcsec_gss ganesha-fsal/hook",
    "openssl/": "format keymgmt rpcsec_gss",
}

# Names that a folder can reach through a header that it may include, but must not use.
FORBIDDEN_NAMES = {"client-module/fuse": re.compile(r"\b(?:nfs|NFS)_\w+|->client\b")}

# The folders that decide what is authentic, and all that they may call outside themselves. Nothing
# here reaches a terminal, a file, the network, another process or the environment.
CORE = ("format", "keymgmt", "object")
CORE_MAY_CALL = re.compile(
    r"""
    (buffer|bytes|reader|span|text|writer)_\w+ | fault_set
    | clock_now_ns | time | random_fill | thread_wipe_below
    | (mem|str|stp)[a-z]+ | bcmp | explicit_bzero | v?snprintf | qsort(_r)? | bsearch
    | (m|c|re|aligned_)alloc | reallocarray | free(_public)? | mmap(64)? | munmap | madvise | mlock2
    | pthread_(mutex_\w+|once) | abort
    | (CRYPTO|EVP|OSSL_PARAM)_\w+ | ERR_clear_error | OPENSSL_cleanse | argon2id_ctx
    | crypto_sign_ed25519_[ps]k_to_curve25519
    | u8_\w+ | uninorm_nfc | ZSTD_\w+
    | __\w+ | _GLOBAL_OFFSET_TABLE_ | _Unwind_Resume  # the compiler's own
    """,
    re.VERBOSE,
)
# The C library's other names for a function, as with _FORTIFY_SOURCE.
LIBC_ALIAS = re.compile(r"__(?!asan_)(?:isoc\d+_(\w+)|(\w+?)_(?:chk|2))")

SERVER_LIBRARIES = (
    "ganesha-fsal/libfsalrtp.so",
    "ganesha-fsal/hook/librtnfs-hook.so",
    "policy/rtnfs-policyd",
)
KEY_CODE = "keymgmt/libkeymgmt.a"
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def layer_of(path: str) -> str | None:
    holders = [name for name in LAYERS if f"{path}/".startswith(f"{name}/")]
    return max(holders, key=len) if holders else None


def check_order() -> Iterator[str]:
    above: set[str | None] = set()
    for layer, allowed in LAYERS.items():
        for name in allowed.split():
            if layer_of(name) not in above:
                yield f"{layer} is allowed to use {name}, which is not above it in LAYERS"
        above.add(layer)


def may_include(layer: str, header: str, *, is_system: bool, is_test: bool) -> bool:
    if ".." in header.split("/"):
        return False
    target = layer_of(header)
    if target is not None:
        return bool({target, header} & {layer, "common", *LAYERS[layer].split()})
    owners = [folders for prefix, folders in LIBRARIES.items() if header.startswith(prefix)]
    return not is_system or is_test or all(layer in folders.split() for folders in owners)


def check_includes(checkout: Path) -> Iterator[str]:
    folders = (path for path in checkout.iterdir() if not path.name.startswith((".", "build")))
    for source in sorted(path for folder in folders for path in folder.rglob("*.[chx]")):
        name = source.relative_to(checkout).as_posix()
        layer = layer_of(name)
        if layer is None:
            if not name.startswith(("tests/", "fuzz/", "bench/")):
                yield f"{name} is in no layer; add its folder to LAYERS"
            continue
        text = source.read_text()
        if layer in FORBIDDEN_NAMES:
            for word in sorted(set(FORBIDDEN_NAMES[layer].findall(text))):
                yield f"{name} uses {word}, which {layer}/ must not know of"
        for bracket, header in INCLUDE.findall(text):
            is_test = source.stem.endswith("_test")
            if not may_include(layer, header, is_system=bracket == "<", is_test=is_test):
                yield f"{name} includes {header}, which {layer}/ must not know of"


def symbols(path: Path, *options: str) -> set[str]:
    command = ["nm", "--format=just-symbols", *options, str(path)]
    return set(
        subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    )


def check_links(build: Path) -> Iterator[str]:
    key_code = symbols(build / KEY_CODE, "--defined-only", "--extern-only")
    for library in SERVER_LIBRARIES:
        for name in sorted(key_code & symbols(build / library)):
            yield f"{library} links {name} from {KEY_CODE}; the server must hold no key code"


def check_core(build: Path) -> Iterator[str]:
    archives = [archive for folder in CORE for archive in sorted((build / folder).rglob("*.a"))]
    own = {
        name for archive in archives for name in symbols(archive, "--defined-only", "--extern-only")
    }
    for folder in CORE:
        if not any(archive.is_relative_to(build / folder) for archive in archives):
            yield f"{folder}/ is in the core, but {build} has no archive of it"
    for archive in archives:
        for name in sorted(symbols(archive, "--undefined-only") - own):
            alias = LIBC_ALIAS.fullmatch(name)
            if not CORE_MAY_CALL.fullmatch(alias[1] or alias[2] if alias else name):
                where = archive.relative_to(build)
                yield f"{where} calls {name}, which is not in CORE_MAY_CALL; the core does no I/O"


def main() -> int:
    faults = [*check_order(), *check_includes(Path(sys.argv[1]))]
    for build in sys.argv[2:]:
        faults += [*check_links(Path(build)), *check_core(Path(build))]
    for fault in faults:
        print(f"check_layers: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
