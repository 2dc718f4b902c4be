#include "server/settings.h"

#include "common/setting.h"
#include "common/text.h"
#include "policy/protocol.h"
#include "server/folder.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>

enum {
    FORMAT = 1, /* of the whole folder */
    FILE_MAX = 65536,
    SETTING_MAX = 190, /* inih would split a longer line */
    LEASE_MAX_S = 180, /* Ganesha's limit */
};

struct settings settings_default(void)
{
    return (struct settings){
        .listen = "127.0.0.1",
        .port = 2049,
        .kdc = true,
        .ganesha = true,
        .lease_s = 20,
        .limits = LIMITS_DEFAULT,
        .audit_lines_per_user = AUDIT_LINES_PER_USER_DEFAULT,
        .ceph = {.config = "/etc/ceph/ceph.conf", .user = CEPH_ADMIN},
    };
}

static int set_listen(struct settings *settings, const char *value, struct fault *fault)
{
    const char *text = strcmp(value, "localhost") == 0 ? "127.0.0.1" : value;
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    struct in6_addr address;

    if (inet_pton(family, text, &address) != 1 ||
        (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address)))
        return FAIL(fault, FAULT_USAGE,
                    "cannot listen on '%s'; give a numeric address such as 127.0.0.1, or 0.0.0.0 "
                    "for all",
                    value);
    inet_ntop(family, &address, settings->listen, sizeof settings->listen);
    return 0;
}

static int set_switch(bool *setting, const char *name, const char *value, struct fault *fault)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0) {
            *setting = i % 2;
            return 0;
        }
    return FAIL(fault, FAULT_USAGE, "%s cannot be '%s'; write yes or no", name, value);
}

/* These would not come back from the file as they went in, or Ceph would expand them. */
static int set_path(char out[CEPH_PATH_MAX + 1], const char *name, const char *value,
                    struct fault *fault)
{
    size_t size = strlen(value);
    bool fit = *value == '/' && !strpbrk(value, "#;$") && !strstr(value, "\xc2\xa0");

    while (size > 0 && value[size - 1] == '/')
        size--;
    for (size_t i = 0; i < size; i++)
        fit = fit && !iscntrl((unsigned char)value[i]);
    if (!fit || !size || value[size - 1] == ' ' ||
        text_format(out, CEPH_PATH_MAX + 1, "%.*s", (int)size, value) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "%s cannot be '%.200s'; give an absolute path below /, of up to %d bytes, "
                    "without #, ; or $",
                    name, value, CEPH_PATH_MAX);
    return 0;
}

static int set_name(char out[CEPH_NAME_MAX + 1], const char *name, const char *value,
                    struct fault *fault)
{
    bool fit = isalnum((unsigned char)*value);

    for (const char *c = value; *c; c++)
        fit = fit && (isalnum((unsigned char)*c) || strchr("_.-", *c));
    if (!fit || text_format(out, CEPH_NAME_MAX + 1, "%s", value) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "%s cannot be '%.200s'; give up to %d letters, digits, '_', '.' and '-'", name,
                    value, CEPH_NAME_MAX);
    return 0;
}

static int set_ceph(struct ceph_settings *ceph, const char *name, const char *value,
                    struct fault *fault)
{
    static const char kind[] = "client.";

    if (strcasecmp(name, "ceph") == 0)
        return set_path(ceph->path, "ceph", value, fault);
    if (strcasecmp(name, "ceph_config") == 0)
        return set_path(ceph->config, "ceph_config", value, fault);
    if (strcasecmp(name, "ceph_fs") == 0)
        return set_name(ceph->file_system, "ceph_fs", value, fault);
    if (strcasecmp(name, "ceph_unconfined") == 0)
        return set_switch(&ceph->unconfined, "ceph_unconfined", value, fault);
    if (strcasecmp(name, "ceph_user") == 0)
        return set_name(ceph->user, "ceph_user",
                        strncmp(value, kind, strlen(kind)) == 0 ? value + strlen(kind) : value,
                        fault);
    return FAIL(
        fault, FAULT_USAGE,
        "unknown setting '%s'; use listen, port, plain, lease, page_cache, kdc, ganesha, quota, "
        "volumes_per_user, opens_per_user, locks_per_user, audit_lines_per_user, ceph, "
        "ceph_config, ceph_user, ceph_unconfined or ceph_fs",
        name);
}

/* Returns 1 if the name is that of a limit. */
static int set_limit(struct settings *settings, const char *name, const char *value,
                     struct fault *fault)
{
    const struct {
        const char *name;
        uint32_t *count;
        unsigned min;
    } counts[] = {
        {"volumes_per_user", &settings->limits.volumes_per_user, 0},
        {"opens_per_user", &settings->limits.opens_per_user, 1},
        {"locks_per_user", &settings->limits.locks_per_user, 1},
        {"audit_lines_per_user", &settings->audit_lines_per_user, 1},
    };
    uint64_t number;

    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (strcasecmp(name, counts[i].name) != 0)
            continue;
        if (text_number(value, counts[i].min, PER_USER_MAX, &number) < 0)
            return FAIL(fault, FAULT_USAGE, "%s cannot be '%s'; give a number from %u to %d",
                        counts[i].name, value, counts[i].min, PER_USER_MAX);
        *counts[i].count = number;
        return 1;
    }
    if (strcasecmp(name, "quota") != 0)
        return 0;
    if (quota_parse(value, &settings->limits.quota) < 0)
        return FAIL(fault, FAULT_USAGE, "quota cannot be '%s'; give " QUOTA_EXPECTED, value);
    return 1;
}

static int check_format(const char *value, struct fault *fault)
{
    uint64_t format;

    if (text_number(value, 1, UINT32_MAX, &format) < 0)
        return FAIL(fault, FAULT_USAGE, "format cannot be '%s'; put it back as it was", value);
    if (format > FORMAT)
        return FAIL(fault, FAULT_OTHER,
                    "this folder was written by a later version of rtnfs (format %s); upgrade "
                    "this one",
                    value);
    return 0;
}

int settings_set(struct settings *settings, const char *name, const char *value,
                 struct fault *fault)
{
    uint64_t number;

    if (strcasecmp(name, "format") == 0)
        return check_format(value, fault);
    if (strcasecmp(name, "listen") == 0)
        return set_listen(settings, value, fault);
    if (strcasecmp(name, "plain") == 0)
        return set_switch(&settings->plain, "plain", value, fault);
    if (strcasecmp(name, "page_cache") == 0)
        return set_switch(&settings->page_cache, "page_cache", value, fault);
    if (strcasecmp(name, "kdc") == 0)
        return set_switch(&settings->kdc, "kdc", value, fault);
    if (strcasecmp(name, "ganesha") == 0)
        return set_switch(&settings->ganesha, "ganesha", value, fault);
    if (strcasecmp(name, "port") == 0) {
        if (text_number(value, 1, UINT16_MAX - PORT_POLICY, &number) < 0)
            return FAIL(fault, FAULT_USAGE, "port cannot be '%s'; give a number from 1 to %d",
                        value, UINT16_MAX - PORT_POLICY);
        settings->port = number;
        return 0;
    }
    if (strcasecmp(name, "lease") == 0) {
        if (text_number(value, 2, LEASE_MAX_S, &number) < 0)
            return FAIL(fault, FAULT_USAGE, "lease cannot be '%s'; give 2 to %d seconds", value,
                        LEASE_MAX_S);
        settings->lease_s = number;
        return 0;
    }
    const int is_limit = set_limit(settings, name, value, fault);

    TRY(is_limit);
    return is_limit ? 0 : set_ceph(&settings->ceph, name, value, fault);
}

static bool has_default_limits(const struct limits *limits)
{
    return limits->quota == QUOTA_NONE && limits->volumes_per_user == VOLUMES_PER_USER_DEFAULT &&
           limits->opens_per_user == OPENS_PER_USER_DEFAULT &&
           limits->locks_per_user == LOCKS_PER_USER_DEFAULT;
}

int settings_check(const struct settings *settings, struct fault *fault)
{
    if (!settings->ganesha && (settings->plain || *settings->ceph.path))
        return FAIL(fault, FAULT_USAGE,
                    "plain and ceph need a Ganesha that rtnfs runs; leave them out, or let it");
    if (!settings->ganesha && !has_default_limits(&settings->limits))
        return FAIL(fault, FAULT_USAGE,
                    "quota and the limits on volumes, opens and locks do not reach your own "
                    "Ganesha from here; set them in its export's FSAL block instead");
    return 0;
}

int settings_check_ceph_user(const struct settings *settings, struct fault *fault)
{
    const struct ceph_settings *ceph = &settings->ceph;

    if (!*ceph->path || ceph->unconfined || strcmp(ceph->user, CEPH_ADMIN) != 0)
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "as Ceph's admin, this server would let its users reach any other server's files; "
                "make a user with `ceph fs authorize FS client.NAME %s rw` and set ceph_user "
                "in " SETTINGS_FILE ", or to accept that, add ceph_unconfined = yes",
                ceph->path);
}

struct parse {
    struct settings *settings;
    struct fault *fault;
};

static int on_setting(void *context, const char *section, const char *name, const char *value)
{
    struct parse *parse = context;
    const struct span text = setting_unquote(value);
    char bare[SETTING_MAX + 1];

    (void)section;
    return text_format(bare, sizeof bare, "%.*s", (int)text.size, (const char *)text.data) == 0 &&
           settings_set(parse->settings, name, bare, parse->fault) == 0;
}

/* A line at a time, since inih would take an indented line to continue the one before it. */
static int parse_line(char *line, struct settings *settings, struct fault *fault)
{
    struct parse parse = {settings, fault};

    line = setting_trim(line);
    fault_set(fault, FAULT_OTHER, "not a setting; write NAME = VALUE");
    if (strlen(line) > SETTING_MAX || ini_parse_string(line, on_setting, &parse) != 0)
        return -EINVAL;
    *fault = (struct fault){0};
    return 0;
}

int settings_load(const char *folder, const char *file, struct settings *out, struct fault *fault)
{
    AUTO_FREE char *text = NULL;
    char *rest;

    TRY(folder_read(file, FILE_MAX, &text, fault));
    if (!*text)
        return FAIL(fault, FAULT_OTHER,
                    "%s/%s is empty; write at least port = N, as in the profiles", folder, file);
    *out = settings_default();
    rest = text;
    for (unsigned number = 1; rest; number++)
        if (parse_line(setting_take_line(&rest), out, fault) < 0)
            return FAIL(fault, FAULT_OTHER, "%s/%s, line %u: %s", folder, file, number,
                        fault->text);
    if (settings_check(out, fault) < 0)
        return FAIL(fault, FAULT_OTHER, "%s/%s: %s", folder, file, fault->text);
    return 0;
}

int settings_save(const char *file, const struct settings *settings, struct fault *fault)
{
    const struct ceph_settings *ceph = &settings->ceph;
    const struct limits *limits = &settings->limits;
    char on_ceph[sizeof *ceph + 256] = "";
    char quota[QUOTA_TEXT_BYTES];

    quota_spell(limits->quota, quota);
    if (*ceph->path)
        TRY(text_format(on_ceph, sizeof on_ceph,
                        "# The server's folder in CephFS, and how this machine reaches it.\n"
                        "ceph = %s\nceph_config = %s\nceph_user = %s\n%s%s%s%s",
                        ceph->path, ceph->config, ceph->user,
                        ceph->unconfined ? "ceph_unconfined = yes\n" : "",
                        *ceph->file_system ? "ceph_fs = " : "", ceph->file_system,
                        *ceph->file_system ? "\n" : ""));
    return folder_write(file, fault,
                        "# After a change, run `rtnfs server stop` and `rtnfs server start`.\n"
                        "[server]\n"
                        "# The layout of this folder. Do not change it.\n"
                        "format = %d\n"
                        "# A numeric address of this machine, or 0.0.0.0 for all.\n"
                        "listen = %s\n"
                        "# NFS uses this port and the KDC the next. Profiles name both.\n"
                        "port = %u\n"
                        "# Whether to serve /plain, which has no encryption, for comparison.\n"
                        "plain = %s\n"
                        "# Seconds for which a silent client keeps its locks.\n"
                        "lease = %u\n"
                        "# Whether large reads and writes go through this machine's cache.\n"
                        "page_cache = %s\n"
                        "# What a volume may hold, such as 20G, unless it has a quota of its own.\n"
                        "quota = %s\n"
                        "# What one user may have. The audit log's lines are for one day.\n"
                        "volumes_per_user = %u\n"
                        "opens_per_user = %u\n"
                        "locks_per_user = %u\n"
                        "audit_lines_per_user = %u\n"
                        "# Whether to run these. A site may have its own.\n"
                        "kdc = %s\n"
                        "ganesha = %s\n%s",
                        FORMAT, settings->listen, settings->port, settings->plain ? "yes" : "no",
                        settings->lease_s, settings->page_cache ? "yes" : "no", quota,
                        limits->volumes_per_user, limits->opens_per_user, limits->locks_per_user,
                        settings->audit_lines_per_user, settings->kdc ? "yes" : "no",
                        settings->ganesha ? "yes" : "no", on_ceph);
}
