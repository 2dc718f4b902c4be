/* rtnfs spool: what mounts on this machine have accepted, and could not deliver. */
#include "client-module/spool/spool.h"
#include "cli/command.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/verify_report.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/spool/save.h"
#include "tools/verify/wording.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

struct session;

typedef int spool_action(struct session *session, struct spool *spool, int read_result);

struct session {
    struct share share;
    struct mount_options options;
    char share_key[PATH_MAX];
    bool as_json;
    const char *destination;
    int folder; /* of the destination, once it is made */
    bool has_credential;
    struct credential credential;

    spool_action *act;
    struct fault *fault;
    json_t *spools; /* what `list` has found, or the names of those that are saved whole */
    bool has_several;
    uint64_t spool_count, operation_count, damaged_count;
};

static void session_close(struct session *session)
{
    credential_clear(&session->credential);
    close_scoped(&session->folder);
    json_decref(session->spools);
}

static int session_parse(struct session *session, struct usage usage, int argc, char **argv)
{
    const char *arguments[2] = {0};

    session->options = (struct mount_options){.share = &session->share, .port_only = true};
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&session->options),
        PORT_OPTIONS(&session->options),
        OPTION_JSON(&session->as_json),
        {0},
    };

    usage.options = specs;
    TRY(options_parse(&usage, argc, argv, arguments, session->fault));
    if (session->share.head)
        return FAIL(session->fault, FAULT_USAGE,
                    "this command asks no server, and so can check no head; leave --head out");
    session->share.text = arguments[0];
    session->destination = arguments[1];
    TRY(mount_options_finish(&session->options, session->fault));
    TRY(share_guard_process(session->fault));
    TRY(share_load_profile(&session->share, session->fault));
    share_ledger_key(&session->share, session->share_key);
    profile_clear(&session->share.profile);
    return 0;
}

static int visit(struct spool *spool, int read_result, void *context)
{
    struct session *session = context;
    uint8_t id[VOLUME_ID_BYTES];

    if (session->share.volume_id ? text_unhex(session->share.volume_id, id, sizeof id) < 0 ||
                                       !spool_is_of_volume(spool, id)
                                 : !spool_is_of_share(spool, session->share_key))
        return 0;
    session->spool_count++;
    return session->act ? session->act(session, spool, read_result) : 0;
}

/* With no action it only counts them. */
static int each_spool(struct session *session, spool_action *act)
{
    session->act = act;
    session->spool_count = 0;
    AUTO_CLOSE int folder = spool_folder_open(false);
    const int result = folder == -ENOENT ? 0
                       : folder < 0      ? folder
                                         : spool_each(folder, visit, session);

    if (result < 0 && session->fault->kind == FAULT_NONE)
        return FAIL(session->fault, FAULT_OTHER,
                    "cannot use this machine's spools: %s; check the "
                    "folder spool in " STATE_FOLDER_USUAL " or $XDG_STATE_HOME/rtnfs",
                    strerror(-result));
    return result;
}

/* With the record that the spool was made under, so it takes no server. */
static int unlock(struct session *session, const struct spool *spool, struct keyring **out)
{
    if (!session->has_credential)
        TRY(credential_read(session->options.source, false, &session->credential, session->fault));
    session->has_credential = true;
    return keyring_unlock(spool->head.record, spool->head.principal, &session->credential, out,
                          session->fault);
}

static int list_operation(struct session *session, const struct operation *operation, json_t *list)
{
    static const char *const verbs[] = {"make", "write", "change", "link", "remove", "rename"};
    const struct spot *first = operation_has_from(operation) ? &operation->from : &operation->to;
    const bool has_both = operation_has_from(operation) && operation_has_to(operation);

    if (!session->as_json) {
        printf("  %-6s", verbs[operation->kind]);
        wording_print(stdout, "", " ", *first->path ? first->path : "/");
        if (has_both)
            wording_print(stdout, "", " to ", operation->to.path);
        putchar('\n');
        return 0;
    }
    json_t *item = json_pack("{ss}", "operation", verbs[operation->kind]);

    if (json_array_append_new(list, item))
        return -ENOMEM;
    TRY(report_set_path(item, "path", "path_hex", *first->path ? first->path : "/"));
    return has_both ? report_set_path(item, "to", "to_hex", operation->to.path) : 0;
}

static int list_one(struct session *session, struct spool *spool, int read_result)
{
    AUTO(keyring_free) struct keyring *keyring = NULL;
    struct spool_survey survey = {.is_damaged = true};
    const time_t made = read_result == 0 ? (time_t)spool->head.made : 0;
    char when[64] = "";
    struct tm local;

    if (read_result == 0 && credential_is_given(session->options.source))
        TRY(unlock(session, spool, &keyring));
    if (read_result == 0)
        TRY(spool_survey(keyring, &spool->head, spool->frames, spool->after_reboot, &survey));
    const uint64_t count = survey.last_serial - survey.delivered;
    json_t *list = keyring ? json_array() : json_null();
    SCOPED(spool_cursor_close)
    struct spool_cursor cursor = {spool, keyring, .in = reader_of(survey.sound)};
    int more = 0;

    session->operation_count += count;
    if (json_array_append_new(session->spools,
                              json_pack("{sssIsIsbso}", "file", spool->name, "time",
                                        (json_int_t)made, "operations", (json_int_t)count,
                                        "damaged", survey.is_damaged, "items", list)))
        return -ENOMEM;
    if (made && localtime_r(&made, &local))
        (void)strftime(when, sizeof when, ", begun %F %T", &local);
    if (!session->as_json)
        printf("%s%s: %" PRIu64 " operations%s\n", spool->name, when, count,
               survey.is_damaged ? ", and damage" : "");
    while (keyring && (more = spool_next(&cursor, survey.delivered)) > 0)
        TRY(list_operation(session, &cursor.operation, list));
    return more;
}

static int list_command(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "spool list", "SHARE",
        .summary = "Lists what mounts of SHARE on this machine have left undelivered. Given a\n"
                   "passphrase or an identity, it names each operation. It needs no server."};
    SCOPED(session_close)
    struct session session = {.folder = -1, .fault = fault, .spools = json_array()};

    TRY(session_parse(&session, usage, argc, argv));
    TRY(each_spool(&session, list_one));
    AUTO(json_decref)
    json_t *whole = json_pack("{sIsO}", "operations", (json_int_t)session.operation_count, "spools",
                              session.spools);

    if (session.as_json)
        output_print_json(whole);
    else if (!session.spool_count)
        puts("Nothing is left undelivered. For a mount that is running, see 'rtnfs status'.");
    return 0;
}

static int is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int make_destination(struct session *session)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = -1;

    if (session->folder >= 0)
        return 0;
    if (mkdir(session->destination, S_IRWXU) == 0 || errno == EEXIST)
        session->folder = open(session->destination, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (session->folder >= 0)
        count = scandirat(session->folder, ".", &entries, is_entry, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    if (count)
        return FAIL(session->fault, FAULT_OTHER, "cannot save into '%.500s': %s; give a new folder",
                    session->destination, strerror(count < 0 ? errno : ENOTEMPTY));
    return 0;
}

/* Two spools can have different files under one name. */
static int open_own_folder(const struct session *session)
{
    char name[24] = ".";

    if (session->has_several) {
        (void)snprintf(name, sizeof name, "%" PRIu64, session->spool_count);
        if (mkdirat(session->folder, name, S_IRWXU))
            return -errno;
    }
    const int fd = openat(session->folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

static int save_all(struct session *session, struct spool_cursor *cursor, uint64_t delivered)
{
    AUTO_CLOSE int folder = open_own_folder(session);

    for (int more; (more = spool_next(cursor, delivered));) {
        if (more == -EBADMSG)
            continue;
        TRY(more);
        const struct operation *operation = &cursor->operation;
        const int result = folder < 0 ? folder : save_operation(folder, operation);

        if (result < 0)
            return FAIL(session->fault, FAULT_OTHER,
                        "cannot save into '%.500s': %s; the spool is left as it is, so try another "
                        "folder",
                        session->destination, strerror(-result));
        if (result > 0)
            log_about(LOG_LEVEL_WARNING, (struct log_subject){NULL, operation->to.path, "a file"},
                      "has only the bytes that were changed, with zeros for the rest");
        session->operation_count++;
    }
    return syncfs(session->folder) ? -errno : 0;
}

/* Returns 1 if it is this command's now. */
static int take(struct spool *spool)
{
    const int result = spool_take(spool);

    return result == -ENOENT || result == -EBUSY ? 0 : result ?: 1;
}

static int save_one(struct session *session, struct spool *spool, int read_result)
{
    AUTO(keyring_free) struct keyring *keyring = NULL;
    struct spool_survey survey;
    const int is_taken = read_result < 0 ? 0 : take(spool);

    session->damaged_count += read_result < 0;
    if (is_taken <= 0)
        return is_taken;
    TRY(spool_read(spool));
    TRY(unlock(session, spool, &keyring));
    TRY(spool_survey(keyring, &spool->head, spool->frames, spool->after_reboot, &survey));
    TRY(make_destination(session));
    SCOPED(spool_cursor_close)
    struct spool_cursor cursor = {
        spool, keyring, .in = reader_of(survey.is_damaged ? spool->frames : survey.sound)};

    TRY(save_all(session, &cursor, survey.delivered));
    session->damaged_count += survey.is_damaged;
    return survey.is_damaged || !json_object_set_new(session->spools, spool->name, json_true())
               ? 0
               : -ENOMEM;
}

static int remove_saved(struct session *session, struct spool *spool, int read_result)
{
    (void)read_result;
    const int is_taken = json_object_get(session->spools, spool->name) ? take(spool) : 0;

    return is_taken <= 0 ? is_taken : spool_remove(spool) ?: spool_sync(spool);
}

static void tell_count(const struct session *session, const char *done)
{
    AUTO(json_decref)
    json_t *whole = json_pack("{sI}", "operations", (json_int_t)session->operation_count);

    if (session->as_json)
        output_print_json(whole);
    else
        printf("%s %" PRIu64 " operations.\n", done, session->operation_count);
}

static int save_command(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "spool save", "SHARE DEST",
        .summary =
            "Writes the files that are left undelivered into the new folder DEST, in clear,\n"
            "and takes them out of the spool. It needs no server."};
    SCOPED(session_close)
    struct session session = {.folder = -1, .fault = fault, .spools = json_object()};

    TRY(session_parse(&session, usage, argc, argv));
    TRY(each_spool(&session, NULL));
    session.has_several = session.spool_count > 1;
    TRY(each_spool(&session, save_one));
    if (!session.spool_count)
        return FAIL(fault, FAULT_OTHER,
                    "nothing of %s is left undelivered; check the share and its port, and if it is "
                    "still mounted, unmount it",
                    session.share.text);
    TRY(each_spool(&session, remove_saved));
    tell_count(&session, "Saved");
    if (session.damaged_count)
        return FAIL(fault, FAULT_INTEGRITY,
                    "a spool is damaged, so some operations are missing; once you have checked the "
                    "rest, run 'rtnfs spool discard'");
    return 0;
}

static int discard_one(struct session *session, struct spool *spool, int read_result)
{
    struct spool_survey survey = {0};

    if (read_result < 0 && read_result != -EBADMSG)
        return FAIL(session->fault, FAULT_OTHER, "cannot read the spool %s: %s; %s", spool->name,
                    strerror(-read_result),
                    read_result == -EPROTONOSUPPORT ? "upgrade rtnfs" : "check its disk");
    const int is_taken = take(spool);

    if (is_taken <= 0)
        return is_taken;
    if (read_result == 0)
        TRY(spool_survey(NULL, &spool->head, spool->frames, spool->after_reboot, &survey));
    session->operation_count += survey.last_serial - survey.delivered;
    return spool_remove(spool) ?: spool_sync(spool);
}

static int discard_command(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "spool discard", "SHARE",
        .summary = "Throws away, for good, what mounts of SHARE have left undelivered."};
    SCOPED(session_close)
    struct session session = {.folder = -1, .fault = fault};

    TRY(session_parse(&session, usage, argc, argv));
    TRY(each_spool(&session, discard_one));
    tell_count(&session, "Discarded");
    return 0;
}

int command_spool(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"list", "show what has not been delivered", list_command},
        {"save", "write it into a local folder", save_command},
        {"discard", "throw it away", discard_command},
        {0},
    };

    return options_dispatch("rtnfs spool", commands, argc, argv, fault);
}
