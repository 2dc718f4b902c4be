#include "cli/mount_options.h"

#include "cli/saved/resolve.h"
#include "common/clock.h"
#include "common/text.h"

#include <string.h>
#include <unistr.h>

#define MIB (UINT64_C(1) << 20)

enum {
    CONNECTIONS_MAX = 16,
    TIMEO_MIN = 10,
    TIMEO_MAX = 36000,
    ACTIMEO_SECONDS_MAX = 86400,
    IDLE_SECONDS_MAX = 365 * 86400,
    RETRY_MINUTES_MAX = 10000,
    CACHE_MIB_DEFAULT = 64,
    DISK_CACHE_MIB_DEFAULT = 10 * 1024,
    DISK_CACHE_MIB_MAX = 1024 * 1024 * 1024,
    BANDWIDTH_BYTES_MIN = 32 * 1024,
    BANDWIDTH_MIB_MAX = 1024 * 1024,
    CACHE_MIB_MIN = 8,
    CACHE_MIB_MAX = 1024 * 1024,
};

const char mount_options_help[] =
    "Mount options, separated by commas:\n"
    "  profile=FILE, passfile=FILE, extpass=COMMAND, identity=FILE, credential=NAME, "
    "volume_id=ID,\n"
    "  head=TOKEN             the same as --profile and so on, for fstab\n"
    "  port=N                 the NFS port (the profile's, or 2049)\n"
    "  kdc_port=N             the KDC's port (the profile's)\n"
    "  policy_port=N          the policy service's port (the profile's, or the NFS port + 2)\n"
    "  ro, rw                 read-only, or not (rw)\n"
    "  hard, soft             wait for a server that is away, or fail with ETIMEDOUT (hard)\n"
    "  timeo=TENTHS           how long soft waits, in tenths of a second (250)\n"
    "  retry=MINUTES          how long to keep trying to mount, if the server is away (0)\n"
    "  nconnect=N             TCP connections, 1 to 16 (as many as the link needs, up to 8)\n"
    "  bwlimit=SIZE           bytes a second in each direction, such as 500K (no limit)\n"
    "  actimeo=SECONDS        how long names and attributes are cached (1)\n"
    "  cache=SIZE             memory for caches, such as 256M or 1G (64M)\n"
    "  disk_cache=SIZE        ciphertext kept on this machine's disk, or 0 for none (10G)\n"
    "  allow_other            let other local users in, as modes allow\n"
    "  dev, suid, noexec      the opposites of nodev, nosuid and exec (the defaults)\n"
    "  compress, nocompress   compress what is written, or not (as 'init' chose); stored sizes\n"
    "                         then tell the server something about contents\n"
    "  nowritebehind          make every close and change of a name wait for the server\n"
    "  keepumask              let an editor's umask keep new files from the other editors\n"
    "  noledger               keep and consult no ledger, so a rollback goes unnoticed\n"
    "  snapdir=NAME           the folder that shows the snapshots, or empty for none (.snapshots)\n"
    "  nosyslog               log only to the private file\n"
    "  idle=TIME              lock after this long unused, such as 90s, 15m or 8h (never)\n"
    "  plain,sec=krb5p|sys    an ordinary export, with NO file encryption (sec=krb5rt)";

struct mount_options mount_options_default(struct share *share)
{
    return (struct mount_options){
        .share = share,
        .daemon = {.actimeo_ns = NS_PER_S,
                   .cache_bytes = CACHE_MIB_DEFAULT * MIB,
                   .disk_cache_bytes = DISK_CACHE_MIB_DEFAULT * MIB,
                   .snapshot_folder = ".snapshots"},
    };
}

static int parse_port(const char *value, uint16_t *out)
{
    uint64_t port;

    TRY(text_number(value, 1, UINT16_MAX, &port));
    *out = port;
    return 0;
}

static int set_port(struct mount_options *options, const char *value)
{
    return parse_port(value, &options->share->nfs.port);
}

static int set_kdc_port(struct mount_options *options, const char *value)
{
    return parse_port(value, &options->share->kdc_port);
}

static int set_policy_port(struct mount_options *options, const char *value)
{
    return parse_port(value, &options->share->policy_port);
}

static int set_security(struct mount_options *options, const char *value)
{
    for (size_t i = 0; i < COUNT_OF(share_security_names); i++) {
        if (strcmp(value, share_security_names[i]) == 0) {
            options->share->nfs.security = i;
            return 0;
        }
    }
    return -EINVAL;
}

static int set_connections(struct mount_options *options, const char *value)
{
    uint64_t count;

    TRY(text_number(value, 1, CONNECTIONS_MAX, &count));
    options->share->nfs.connections = count;
    return 0;
}

static int set_bandwidth(struct mount_options *options, const char *value)
{
    uint64_t *bytes = &options->share->nfs.bytes_per_s;

    *bytes = 0;
    if (strcmp(value, "0") == 0)
        return 0;
    TRY(text_size(value, BANDWIDTH_MIB_MAX * MIB, bytes));
    return *bytes < BANDWIDTH_BYTES_MIN ? -ERANGE : 0;
}

static int set_timeo(struct mount_options *options, const char *value)
{
    uint64_t tenths;

    TRY(text_number(value, TIMEO_MIN, TIMEO_MAX, &tenths));
    options->share->nfs.timeout_ns = (int64_t)tenths * NS_PER_S / 10;
    return 0;
}

static int set_retry(struct mount_options *options, const char *value)
{
    uint64_t minutes;

    TRY(text_number(value, 0, RETRY_MINUTES_MAX, &minutes));
    options->daemon.retry_ns = (int64_t)minutes * 60 * NS_PER_S;
    return 0;
}

static int set_actimeo(struct mount_options *options, const char *value)
{
    char *end;
    double seconds = strtod(value, &end);

    if (end == value || *end || value[strspn(value, "0123456789.")] ||
        seconds > ACTIMEO_SECONDS_MAX)
        return -EINVAL;
    options->daemon.actimeo_ns = (int64_t)(seconds * NS_PER_S);
    return 0;
}

static int set_cache(struct mount_options *options, const char *value)
{
    TRY(text_size(value, CACHE_MIB_MAX * MIB, &options->daemon.cache_bytes));
    return options->daemon.cache_bytes < CACHE_MIB_MIN * MIB ? -ERANGE : 0;
}

static int set_disk_cache(struct mount_options *options, const char *value)
{
    uint64_t *bytes = &options->daemon.disk_cache_bytes;

    *bytes = 0;
    if (strcmp(value, "0") == 0)
        return 0;
    TRY(text_size(value, DISK_CACHE_MIB_MAX * MIB, bytes));
    return *bytes < MIB ? -ERANGE : 0;
}

static int set_idle(struct mount_options *options, const char *value)
{
    static const uint64_t factors[] = {1, 60, 3600, 86400};
    uint64_t seconds = 0;

    if (strcmp(value, "0") != 0)
        TRY(text_scaled(value, "SMHD", factors, IDLE_SECONDS_MAX, &seconds));
    options->daemon.mount.idle_ns = (int64_t)seconds * NS_PER_S;
    return 0;
}

static int set_snapshot_folder(struct mount_options *options, const char *value)
{
    if (strchr(value, '/') || strcmp(value, ".") == 0 || strcmp(value, "..") == 0 ||
        u8_check((const uint8_t *)value, strlen(value)))
        return -EINVAL;
    return text_format(options->daemon.snapshot_folder, sizeof options->daemon.snapshot_folder,
                       "%s", value);
}

static const struct {
    const char *name;
    int (*set)(struct mount_options *options, const char *value);
    const char *expected;
} settings[] = {
    {"port", set_port, "a number from 1 to 65535"},
    {"kdc_port", set_kdc_port, "a number from 1 to 65535"},
    {"policy_port", set_policy_port, "a number from 1 to 65535"},
    {"sec", set_security, "krb5rt, or with plain krb5p or sys"},
    {"nconnect", set_connections, "a number from 1 to 16"},
    {"bwlimit", set_bandwidth, "bytes a second from 32K to 1T, such as 500K, or 0 for no limit"},
    {"timeo", set_timeo, "tenths of a second, from 10 to 36000"},
    {"retry", set_retry, "minutes, from 0 to 10000"},
    {"actimeo", set_actimeo, "seconds from 0 to 86400, such as 0.5"},
    {"cache", set_cache, "a size from 8M to 1T, such as 256M"},
    {"disk_cache", set_disk_cache, "a size from 1M to 1024T, such as 50G, or 0 for none"},
    {"idle", set_idle, "a time from 1s to 365d, such as 90s, 15m or 8h, or 0 for never"},
    {"snapdir", set_snapshot_folder, "one name, with no slash, or nothing"},
};

static bool set_flag(struct mount_options *options, const char *word)
{
    struct mount_settings *mount = &options->daemon.mount;
    const struct {
        const char *on;
        const char *off;
        bool *flag;
    } flags[] = {
        {"ro", "rw", &mount->read_only},
        {"dev", "nodev", &mount->dev},
        {"suid", "nosuid", &mount->suid},
        {"noexec", "exec", &mount->noexec},
        {"plain", NULL, &options->daemon.plain},
        {"allow_other", NULL, &mount->allow_other},
        {"keepumask", "nokeepumask", &mount->keeps_umask},
        {"soft", "hard", &options->share->nfs.soft},
        {"noledger", "ledger", &options->daemon.no_ledger},
        {"nowritebehind", "writebehind", &options->daemon.no_write_behind},
        {"nosyslog", "syslog", &options->daemon.no_syslog},
        {"_netdev", NULL, &options->needs_network},
    };

    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        bool on = strcmp(word, flags[i].on) == 0;

        if (on || (flags[i].off && strcmp(word, flags[i].off) == 0)) {
            *flags[i].flag = on;
            return true;
        }
    }
    return false;
}

static bool set_compression(struct mount_options *options, const char *word)
{
    const bool on = strcmp(word, "compress") == 0;

    if (!on && strcmp(word, "nocompress") != 0)
        return false;
    options->daemon.compression = on ? COMPRESSION_ON : COMPRESSION_OFF;
    return true;
}

static bool names_setting(const char *word, const char *name)
{
    size_t length = strcspn(word, "=");

    return length == strlen(name) && strncmp(word, name, length) == 0;
}

/* Words for mount(8) and systemd, and those that ask for what always or never happens here. */
static bool is_for_others(const char *word)
{
    static const char *const names[] = {
        "defaults",      "auto",     "noauto",     "nofail",   "comment",    "user",
        "nouser",        "users",    "nousers",    "owner",    "noowner",    "group",
        "nogroup",       "helper",   "uhelper",    "fg",       "silent",     "loud",
        "async",         "dirsync",  "nomand",     "iversion", "noiversion", "atime",
        "noatime",       "diratime", "nodiratime", "relatime", "norelatime", "strictatime",
        "nostrictatime", "lazytime", "nolazytime",
    };

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names_setting(word, names[i]))
            return true;
    return strncasecmp(word, "x-", 2) == 0;
}

const char *const mount_text_names[MOUNT_TEXT_OPTIONS] = {
    "profile", "passfile", "extpass", "identity", "credential", "volume_id", "head"};

const char **mount_options_text(struct mount_options *options, enum mount_text which)
{
    const char **const fields[MOUNT_TEXT_OPTIONS] = {
        &options->share->profile_path, &options->source.file,       &options->source.command,
        &options->source.identity,     &options->source.credential, &options->share->volume_id,
        &options->share->head,
    };

    return fields[which];
}

/* Its place among the names, or -1. */
static int find_text_setting(const char *word)
{
    for (int i = 0; i < MOUNT_TEXT_OPTIONS; i++)
        if (names_setting(word, mount_text_names[i]))
            return i;
    return -1;
}

/* No message quotes the value, since a command may hold the passphrase. */
static int set_text(struct mount_options *options, int setting, const char *value,
                    struct fault *fault)
{
    char *text = options->texts[setting];
    size_t length = strlen(value);

    if (length >= 2 && value[0] == '"' && value[length - 1] == '"') {
        value++;
        length -= 2;
    }
    if (length == 0 || text_format(text, PATH_MAX, "%.*s", (int)length, value) < 0)
        return FAIL(fault, FAULT_USAGE, "bad value in option '%s'; %s= takes 1 to %d bytes",
                    mount_text_names[setting], mount_text_names[setting], PATH_MAX - 1);
    *mount_options_text(options, setting) = text;
    return 0;
}

static int refuse_unknown(const char *word, struct fault *fault)
{
    if (strncmp(word, "pass", 4) == 0)
        return FAIL(fault, FAULT_USAGE,
                    "unknown mount option '%.*s'; anyone can read options, so keep the passphrase "
                    "in a file and give passfile=FILE",
                    (int)strcspn(word, "="), word);
    return FAIL(fault, FAULT_USAGE, "unknown mount option '%.200s'; see 'rtnfs mount --help'",
                word);
}

static bool is_for_every_command(const char *word)
{
    return names_setting(word, "port") || names_setting(word, "kdc_port") ||
           names_setting(word, "policy_port") || names_setting(word, "timeo");
}

static int parse_word(struct mount_options *options, const char *word, struct fault *fault)
{
    const char *equals = strchr(word, '=');
    const int text = find_text_setting(word);

    if (options->port_only && !is_for_every_command(word))
        return FAIL(fault, FAULT_USAGE,
                    "unknown option '%.200s'; this command takes only -o port=N, kdc_port=N, "
                    "policy_port=N and timeo=N",
                    text >= 0 ? mount_text_names[text] : word);
    if (text >= 0)
        return set_text(options, text, equals ? equals + 1 : "", fault);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!names_setting(word, settings[i].name))
            continue;
        if (!equals || settings[i].set(options, equals + 1) < 0)
            return FAIL(fault, FAULT_USAGE, "bad value in option '%.200s'; %s= takes %s", word,
                        settings[i].name, settings[i].expected);
        return 0;
    }
    options->for_users |= names_setting(word, "user") || names_setting(word, "users");
    if (set_flag(options, word) || set_compression(options, word) || is_for_others(word) ||
        options->sloppy)
        return 0;
    return refuse_unknown(word, fault);
}

/* A space ends a word too, unless its value is text. Double quotes protect both, as in mount(8). */
static int measure_word(const char *word, size_t *length, struct fault *fault)
{
    const char *ends = find_text_setting(word) >= 0 || is_for_others(word) ? "," : ", ";
    bool quoted = false;
    size_t at = 0;

    for (; word[at] && (quoted || !strchr(ends, word[at])); at++)
        quoted ^= word[at] == '"';
    if (quoted)
        return FAIL(fault, FAULT_USAGE, "a quote is left open in option '%.*s'; close it",
                    (int)strcspn(word, "=\""), word);
    while (word[at - 1] == ' ')
        at--;
    *length = at;
    return 0;
}

int mount_options_parse(void *context, const char *list, struct fault *fault)
{
    for (list += strspn(list, ", "); *list; list += strspn(list, ", ")) {
        AUTO_FREE char *word = NULL;
        size_t length;

        TRY(measure_word(list, &length, fault));
        word = strndup(list, length);
        TRY(word ? parse_word(context, word, fault) : -ENOMEM);
        list += length;
    }
    return 0;
}

static int check_security(const struct mount_options *options, struct fault *fault)
{
    bool is_rt_privacy = options->share->nfs.security == NFS_SEC_KRB5RT;

    if (options->daemon.plain && is_rt_privacy)
        return FAIL(fault, FAULT_USAGE,
                    "a plain export cannot use sec=krb5rt; add sec=krb5p or sec=sys");
    if (options->daemon.plain && options->daemon.mount.idle_ns)
        return FAIL(fault, FAULT_USAGE, "a plain export has no keys to lock; leave out idle=");
    if (options->daemon.plain && options->daemon.compression == COMPRESSION_ON)
        return FAIL(fault, FAULT_USAGE,
                    "a plain export stores files as they are; leave out compress");
    if (!options->daemon.plain && !is_rt_privacy)
        return FAIL(fault, FAULT_USAGE,
                    "a volume cannot use sec=%s; leave it out, or add 'plain' for an ordinary "
                    "export with no file encryption",
                    share_security_names[options->share->nfs.security]);
    return 0;
}

static int read_credential(const void *source, struct credential *out, struct fault *fault)
{
    return credential_read(*(const struct credential_source *)source, false, out, fault);
}

int mount_options_finish(struct mount_options *options, struct fault *fault)
{
    TRY(check_security(options, fault));
    if (!options->address_only && !options->daemon.plain)
        TRY(share_resolve(options, fault));
    TRY(credential_check_source(options->source, fault));
    options->share->reader = (struct credential_reader){read_credential, &options->source};
    return share_parse(options->share, !options->daemon.plain, fault);
}
