# shellcheck shell=bash
# What the scripts of the checkout share. Source it.

checkout=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$(cd "$checkout" && realpath -m -- "${RTNFS_BUILD:-build}")
export RTNFS_BUILD=$build

say() {
    printf '%s\n' "$*" >&2
}

# die MESSAGE [EXIT CODE]
die() {
    say "${0##*/}: $1"
    exit "${2:-1}"
}

# Prints the comment at the top of the calling script.
show_help() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

need_value() {
    [[ -n ${2:-} ]] || die "$1 needs a value; see --help" 2
}

# announce_sudo PURPOSE: call it before as_root.
announce_sudo() {
    ((EUID != 0)) || return 0
    command -v sudo >/dev/null || die "root is needed to $1, and sudo is missing; run this as root"
    say "Using sudo to $1."
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo -- "$@"; fi
}

# install_packages GROUP...: installs whatever is missing from these groups of ci/packages.
install_packages() {
    local missing
    mapfile -t missing < <(
        awk -v groups=" $* " '
            { sub(/#.*/, ""); gsub(/[ \t\r]/, "") }
            /^\[/ { wanted = index(groups, " " substr($0, 2, length($0) - 2) " "); next }
            wanted && $0' "$checkout/ci/packages" | sort -u |
            grep -vxFf <(dpkg-query -Wf '${db:Status-Status} ${Package}\n' |
                sed -n 's/^installed //p')
    )
    ((${#missing[@]} > 0)) || return 0
    command -v apt-get >/dev/null || die "apt-get is missing; use Debian 12 or 13"
    announce_sudo "install packages"
    say "Installing ${missing[*]}"
    as_root "$checkout/ci/install-packages" "${missing[@]}" >&2
}
