#include "cli/mount_options.h"

#include "common/clock.h"
#include "common/text.h"

#include <ctype.h>
#include <string.h>

#define MIB (UINT64_C(1) << 20)

enum {
    CONNECTIONS_MAX = 16,
    TIMEO_MIN = 10,
    TIMEO_MAX = 36000,
    ACTIMEO_SECONDS_MAX = 86400,
    IDLE_SECONDS_MAX = 365 * 86400,
    CACHE_MIB_DEFAULT = 64,
    CACHE_MIB_MIN = 8,
    CACHE_MIB_MAX = 1024 * 1024,
};

const char mount_options_help[] =
    "Mount options, separated by commas:\n"
    "  port=N                 the NFS port (the profile's, or 2049)\n"
    "  ro, rw                 read-only, or not (rw)\n"
    "  hard, soft             wait for a server that is away, or fail with ETIMEDOUT (hard)\n"
    "  timeo=TENTHS           how long soft waits, in tenths of a second (250)\n"
    "  nconnect=N             TCP connections, 1 to 16 (1)\n"
    "  actimeo=SECONDS        how long names and attributes are cached (1)\n"
    "  cache=SIZE             memory for caches, such as 256M or 1G (64M)\n"
    "  allow_other            let other local users in, as modes allow\n"
    "  dev, suid, noexec      the opposites of nodev, nosuid and exec (the defaults)\n"
    "  noledger               keep and consult no ledger, so a rollback goes unnoticed\n"
    "  idle=TIME              lock after this long unused, such as 90s, 15m or 8h (never)\n"
    "  plain,sec=krb5p|sys    an ordinary export, with NO file encryption (sec=krb5rt)";

static const char *const security_names[] = {
    [NFS_SEC_KRB5RT] = "krb5rt",
    [NFS_SEC_KRB5P] = "krb5p",
    [NFS_SEC_SYS] = "sys",
};

struct mount_options mount_options_default(struct nfs_settings *nfs)
{
    return (struct mount_options){
        .nfs = nfs,
        .actimeo_ns = NS_PER_S,
        .cache_bytes = CACHE_MIB_DEFAULT * MIB,
    };
}

const char *mount_options_security(const struct mount_options *options)
{
    return security_names[options->nfs->security];
}

static int set_port(struct mount_options *options, const char *value)
{
    uint64_t port;

    TRY(text_number(value, 1, UINT16_MAX, &port));
    options->nfs->port = port;
    return 0;
}

static int set_security(struct mount_options *options, const char *value)
{
    for (size_t i = 0; i < COUNT_OF(security_names); i++) {
        if (strcmp(value, security_names[i]) == 0) {
            options->nfs->security = i;
            return 0;
        }
    }
    return -EINVAL;
}

static int set_connections(struct mount_options *options, const char *value)
{
    uint64_t count;

    TRY(text_number(value, 1, CONNECTIONS_MAX, &count));
    options->nfs->connections = count;
    return 0;
}

static int set_timeo(struct mount_options *options, const char *value)
{
    uint64_t tenths;

    TRY(text_number(value, TIMEO_MIN, TIMEO_MAX, &tenths));
    options->nfs->timeout_ns = (int64_t)tenths * NS_PER_S / 10;
    return 0;
}

static int set_actimeo(struct mount_options *options, const char *value)
{
    char *end;
    double seconds = strtod(value, &end);

    if (end == value || *end || value[strspn(value, "0123456789.")] ||
        seconds > ACTIMEO_SECONDS_MAX)
        return -EINVAL;
    options->actimeo_ns = (int64_t)(seconds * NS_PER_S);
    return 0;
}

/* A number above zero, which may end in one of the letters to be multiplied by its factor. */
static int parse_scaled(const char *value, const char *letters, const uint64_t *factors,
                        uint64_t max, uint64_t *out)
{
    char digits[32];
    size_t length = strlen(value);
    const char *unit = length ? strchr(letters, toupper((unsigned char)value[length - 1])) : NULL;
    uint64_t factor = unit ? factors[unit - letters] : 1;

    TRY(text_format(digits, sizeof digits, "%.*s", (int)length - (unit != NULL), value));
    TRY(text_number(digits, 1, max / factor, out));
    *out *= factor;
    return 0;
}

static int set_cache(struct mount_options *options, const char *value)
{
    static const uint64_t factors[] = {MIB >> 10, MIB, MIB << 10, MIB << 20};

    TRY(parse_scaled(value, "KMGT", factors, CACHE_MIB_MAX * MIB, &options->cache_bytes));
    return options->cache_bytes < CACHE_MIB_MIN * MIB ? -ERANGE : 0;
}

static int set_idle(struct mount_options *options, const char *value)
{
    static const uint64_t factors[] = {1, 60, 3600, 86400};
    uint64_t seconds = 0;

    if (strcmp(value, "0") != 0)
        TRY(parse_scaled(value, "SMHD", factors, IDLE_SECONDS_MAX, &seconds));
    options->mount.idle_ns = (int64_t)seconds * NS_PER_S;
    return 0;
}

static const struct {
    const char *name;
    int (*set)(struct mount_options *options, const char *value);
    const char *expected;
} settings[] = {
    {"port", set_port, "a number from 1 to 65535"},
    {"sec", set_security, "krb5rt, or with plain krb5p or sys"},
    {"nconnect", set_connections, "a number from 1 to 16"},
    {"timeo", set_timeo, "tenths of a second, from 10 to 36000"},
    {"actimeo", set_actimeo, "seconds from 0 to 86400, such as 0.5"},
    {"cache", set_cache, "a size from 8M to 1T, such as 256M"},
    {"idle", set_idle, "a time from 1s to 365d, such as 90s, 15m or 8h, or 0 for never"},
};

static bool set_flag(struct mount_options *options, const char *word)
{
    struct mount_settings *mount = &options->mount;
    const struct {
        const char *on;
        const char *off;
        bool *flag;
    } flags[] = {
        {"ro", "rw", &mount->read_only},       {"dev", "nodev", &mount->dev},
        {"suid", "nosuid", &mount->suid},      {"noexec", "exec", &mount->noexec},
        {"plain", NULL, &options->plain},      {"allow_other", NULL, &mount->allow_other},
        {"soft", "hard", &options->nfs->soft}, {"noledger", "ledger", &options->no_ledger},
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

static bool names_setting(const char *word, const char *name)
{
    size_t length = strcspn(word, "=");

    return length == strlen(name) && strncmp(word, name, length) == 0;
}

static int parse_word(struct mount_options *options, const char *word, struct fault *fault)
{
    const char *equals = strchr(word, '=');

    if (options->port_only && !names_setting(word, "port") && !names_setting(word, "timeo"))
        return FAIL(fault, FAULT_USAGE,
                    "unknown option '%.200s'; this command takes only -o port=N and timeo=N", word);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!names_setting(word, settings[i].name))
            continue;
        if (!equals || settings[i].set(options, equals + 1) < 0)
            return FAIL(fault, FAULT_USAGE, "bad value in option '%.200s'; %s= takes %s", word,
                        settings[i].name, settings[i].expected);
        return 0;
    }
    if (!set_flag(options, word))
        return FAIL(fault, FAULT_USAGE, "unknown mount option '%.200s'; see 'rtnfs mount --help'",
                    word);
    return 0;
}

int mount_options_parse(void *context, const char *list, struct fault *fault)
{
    AUTO_FREE char *copy = strdup(list);
    char *rest;

    if (!copy)
        return -ENOMEM;
    for (char *word = strtok_r(copy, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest))
        TRY(parse_word(context, word, fault));
    return 0;
}

int mount_options_check(const struct mount_options *options, struct fault *fault)
{
    bool is_rt_privacy = options->nfs->security == NFS_SEC_KRB5RT;

    if (options->plain && is_rt_privacy)
        return FAIL(fault, FAULT_USAGE,
                    "a plain export cannot use sec=krb5rt; add sec=krb5p or sec=sys");
    if (options->plain && options->mount.idle_ns)
        return FAIL(fault, FAULT_USAGE, "a plain export has no keys to lock; leave out idle=");
    if (!options->plain && !is_rt_privacy)
        return FAIL(fault, FAULT_USAGE,
                    "a volume cannot use sec=%s; leave it out, or add 'plain' for an ordinary "
                    "export with no file encryption",
                    mount_options_security(options));
    return 0;
}
