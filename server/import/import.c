#include "server/import/import.h"

#include "common/descent.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "format/mirror.h"
#include "format/stage.h"
#include "policy/bundle.h"
#include "server/admit.h"
#include "server/import/rules.h"
#include "server/import/tree.h"
#include "server/policy.h"
#include "server/removal.h"
#include "server/stored_volume.h"
#include "server/users.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <time.h>

struct import {
    const struct import_plan *plan;
    struct import_outcome *outcome;
    int copy;
    uint8_t *stored;
    size_t stored_size;
    struct record record;
    json_t *bundle;

    /* Until its last step it passes for a removed volume, which is what a kill leaves of it. */
    removed_name staged;
    int export, temp;
    char *old_users; /* the table, once it has been changed */
    bool has_rules;  /* in the server's database */
};

static void import_clear(struct import *import)
{
    close_scoped(&import->copy);
    close_scoped(&import->export);
    close_scoped(&import->temp);
    record_clear(&import->record);
    free(import->stored);
    free(import->old_users);
    json_decref(import->bundle);
}

static int read_bundle(struct import *import, struct fault *fault)
{
    AUTO_CLOSE int own = directory_open_at(import->copy, MIRROR_FOLDER);
    AUTO_CLOSE int fd = own < 0 ? own : file_open_regular(own, MIRROR_BUNDLE);
    const char *path = import->plan->copy;

    if (own < 0)
        return FAIL(
            fault, FAULT_OTHER,
            "%.400s is not a mirror, so it has no rules; name a folder that 'rtnfs mirror' has "
            "made, or for a backup use 'rtnfs server restore'",
            path);
    const int has_record = file_read_regular(import->copy, VOLUME_RECORD_NAME, RECORD_BYTES_MAX,
                                             &import->stored, &import->stored_size);

    if (has_record == -ENOENT)
        return FAIL(fault, FAULT_OTHER, MIRROR_CUT_SHORT, path);
    const int result = has_record ?: record_decode(span_of(import->stored, import->stored_size), &import->record)
                       ?: fd < 0 ? fd : bundle_read(fd, &import->bundle);

    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER, "the copy in %.400s is in a newer format; upgrade rtnfs",
                    path);
    char id[2 * VOLUME_ID_BYTES + 1];

    text_hex(import->record.summary.volume_id, VOLUME_ID_BYTES, id);
    if (result < 0 || strcmp(id, json_string_value(json_object_get(import->bundle, "volume"))) != 0)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%.400s has a damaged " VOLUME_RECORD_NAME " or " MIRROR_FOLDER
                    "/" MIRROR_BUNDLE "; mirror again, or take another copy",
                    path);
    return 0;
}

static int open_copy(struct import *import, struct fault *fault)
{
    const struct import_plan *plan = import->plan;

    import->copy = open(plan->copy, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (import->copy < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot open %.400s: %s; name a folder that 'rtnfs mirror' has made",
                    plan->copy, strerror(errno));
    if (flock(import->copy, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK)
        return FAIL(fault, FAULT_OTHER,
                    "'rtnfs mirror' is switching %.400s to a new copy; wait for it to end",
                    plan->copy);
    TRY(read_bundle(import, fault));
    const json_int_t missing = json_integer_value(json_object_get(import->bundle, "missing"));

    if (missing && !plan->bears_gaps)
        return FAIL(
            fault, FAULT_OTHER,
            "the copy lacks %lld files or folders that its maker could not read; take one by "
            "the role mirror, or add --incomplete and then run 'rtnfs verify --repair'",
            missing);
    import->outcome->time = json_integer_value(json_object_get(import->bundle, "time"));
    import->outcome->guarded = json_array_size(json_object_get(import->bundle, "files"));
    return 0;
}

static int check_name(const char *name, struct fault *fault)
{
    char path[sizeof "export/" + NAME_MAX];
    struct stat status;

    if (!*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
        strncmp(name, RESERVED_NAME_PREFIX, strlen(RESERVED_NAME_PREFIX)) == 0 ||
        text_format(path, sizeof path, "export/%s", name) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "'%.300s' cannot be a volume's name; use 1 to %d bytes with no slash, and not "
                    "starting with " RESERVED_NAME_PREFIX,
                    stored_volume_show(name).text, NAME_MAX);
    if (lstat(path, &status) == 0)
        return FAIL(fault, FAULT_OTHER,
                    "the server already has a volume '%.300s'; choose another name",
                    stored_volume_show(name).text);
    return 0;
}

static int find_people(struct import *import, struct fault *fault)
{
    const struct import_plan *plan = import->plan;
    const struct record *record = &import->record;
    struct people *people = &import->outcome->people;
    bool has_user = false;

    for (const char **pair = plan->users; *pair; pair++)
        TRY(people_rename(people, record, *pair, fault));
    TRY(plan->matches_names ? people_match_names(people, record, fault) : 0);
    for (size_t i = 0; i < record->slot_count; i++) {
        const struct person *person;

        TRY(people_find(people, record->slots[i].principal, &person, fault));
        has_user |= !person->is_unknown;
    }
    if (has_user)
        return 0;
    char list[600];
    struct writer names = writer_of(list, sizeof list - 1);

    for (size_t i = 0; i < people->count && names.size + 256 + 2 < names.capacity; i++) {
        writer_copy(&names, ", ", i ? 2 : 0);
        writer_copy(&names, people->items[i].former, strlen(people->items[i].former));
    }
    return FAIL(
        fault, FAULT_OTHER,
        "none of the copy's people is a user here, such as %.*s; add them with 'rtnfs server "
        "add-user', and say who is who with --user OLD=NEW or --same-names",
        (int)names.size, list);
}

static int hand_over_rules(const struct import *import, bool is_trial, struct fault *fault)
{
    AUTO_FREE char *text = json_dumps(import->bundle, JSON_COMPACT);

    return text ? policy_import(text, is_trial, fault) : -ENOMEM;
}

static int prepare(struct import *import, struct fault *fault)
{
    TRY(check_name(import->plan->name, fault));
    TRY(open_copy(import, fault));
    if (removal_has_copy(import->record.summary.volume_id))
        return FAIL(
            fault, FAULT_OTHER,
            "the server already has this volume, under some name, and cannot serve it twice; see "
            "'rtnfs server volumes --json', and 'rtnfs server remove-volume'");
    TRY(find_people(import, fault));
    for (const char **pair = import->plan->groups; *pair; pair++)
        TRY(rules_rename_group(import->bundle, *pair, fault));
    TRY(rules_fit(import->bundle, &import->outcome->people, fault));
    return hand_over_rules(import, true, fault);
}

static int mark(const struct import *import, int volume)
{
    uint8_t bytes[SCHEDULE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct schedule schedule;

    TRY(schedule_parse(json_string_value(json_object_get(import->bundle, "schedule")), &schedule,
                       &(struct fault){0}));
    schedule.start = time(NULL);
    schedule_encode(&value, &schedule);
    return (schedule.count && fsetxattr(volume, "user." KEY_SCHEDULE, bytes, value.size, 0)) ||
                   (!import->plan->is_writable &&
                    fsetxattr(volume, "user." KEY_READ_ONLY, "yes", 3, 0))
               ? -errno
               : 0;
}

/* With no key, only the numbers tell that whatever brought the copy here has not done it well. */
static int check_counts(const struct import *import, const struct tree_import *tree,
                        struct fault *fault)
{
    const uint64_t names = json_integer_value(json_object_get(import->bundle, "names"));
    const uint64_t objects = json_integer_value(json_object_get(import->bundle, "objects"));

    if (import->plan->bears_gaps || (tree->names == names && tree->names - tree->links == objects))
        return 0;
    return FAIL(fault, FAULT_INTEGRITY,
                "the copy has %" PRIu64 " names for %" PRIu64 " objects, but was made with %" PRIu64
                " for %" PRIu64 "; bring it here again with `cp -a` or `rsync -aHX --delete`, or "
                "add --incomplete and then run 'rtnfs verify --repair'",
                tree->names, tree->names - tree->links, names, objects);
}

static int stage(struct import *import, struct fault *fault)
{
    import->export = open("export", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (import->export < 0 || (mkdirat(import->export, TEMP_DIR_NAME, 0700) && errno != EEXIST))
        return -errno;
    TRY(import->temp = directory_open_at(import->export, TEMP_DIR_NAME));
    TRY(removal_finish(fault));
    TRY(removed_name_of(RESERVED_NAME_PREFIX "import", import->staged));
    AUTO_CLOSE int volume = mkdirat(import->temp, import->staged, 0700)
                                ? -errno
                                : directory_open_at(import->temp, import->staged);
    struct tree_import tree = {import->copy, volume, &import->record.summary,
                               &import->outcome->people, .fault = fault};

    TRY(volume);
    TRY(tree_write_file(volume, VOLUME_RECORD_NAME, span_of(import->stored, import->stored_size)));
    TRY(tree_import(&tree));
    TRY(check_counts(import, &tree, fault));
    TRY(mark(import, volume));
    import->outcome->names = tree.names;
    return syncfs(volume) || fsync(volume) ? -errno : 0;
}

static int enrol_people(struct import *import, struct fault *fault)
{
    const struct people *people = &import->outcome->people;
    SCOPED(admissions_clear) struct admissions renamed = {0};
    AUTO_FREE struct user *strangers = calloc(people->count, sizeof *strangers);
    struct admission admission = {.is_renamed = true};
    size_t count = 0;

    if (!strangers)
        return -ENOMEM;
    text_hex(import->record.summary.volume_id, VOLUME_ID_BYTES, admission.volume_id);
    for (const struct person *each = people->items; each < people->items + people->count; each++) {
        admission.acts_as = each->user;
        memcpy(admission.acts_as.principal, each->former, sizeof each->former);
        memcpy(admission.principal, each->user.principal, sizeof admission.principal);
        TRY(person_is_renamed(each) ? admissions_add(&renamed, &admission) : 0);
        if (each->is_new)
            strangers[count++] = each->user;
    }
    TRY(count ? users_reserve(strangers, count, &import->old_users, fault) : 0);
    return admit_replace_volume(admission.volume_id, &renamed, fault);
}

/* Who may do what is in place before anybody can enter. */
static int install(struct import *import, struct fault *fault)
{
    TRY(stage(import, fault));
    TRY(enrol_people(import, fault));
    TRY(check_name(import->plan->name, fault));
    TRY(hand_over_rules(import, false, fault));
    import->has_rules = true;
    return renameat(import->temp, import->staged, import->export, import->plan->name) ? -errno : 0;
}

static void undo(struct import *import)
{
    struct fault fault = {FAULT_OTHER, "out of memory"};

    json_array_clear(json_object_get(import->bundle, "files"));
    json_object_clear(json_object_get(import->bundle, "groups"));
    if ((import->temp >= 0 && removal_finish(&fault) < 0) ||
        (import->old_users && users_put_back(import->old_users, &fault) < 0) ||
        (import->has_rules && hand_over_rules(import, false, &fault) < 0))
        log_warning("not all is undone: %s", fault.text);
}

int import_volume(const struct import_plan *plan, struct import_outcome *out, struct fault *fault)
{
    SCOPED(import_clear) struct import import = {plan, out, .copy = -1, .export = -1, .temp = -1};

    TRY(prepare(&import, fault));
    const int result = install(&import, fault);

    if (result < 0)
        undo(&import);
    if (result < 0 && fault->kind == FAULT_NONE)
        return FAIL(fault, FAULT_OTHER,
                    "cannot copy the volume: %s; check the server's disk and the copy's",
                    strerror(-result));
    TRY(result);
    if (fsync(import.export) || fsync(import.temp))
        return FAIL(
            fault, FAULT_OTHER,
            "the volume is imported, but may not outlast a power cut: %s; check the server's disk",
            strerror(errno));
    return 0;
}

/* FSAL_RTP reads the mark with the record, whenever that has changed. */
int import_make_writable(const char *name, struct fault *fault)
{
    AUTO_CLOSE int volume = stored_volume_require(name, fault);

    TRY(volume);
    const bool was_read_only = fremovexattr(volume, "user." KEY_READ_ONLY) == 0;

    if ((!was_read_only && errno != ENODATA) || fsync(volume) ||
        utimensat(volume, VOLUME_RECORD_NAME, NULL, AT_SYMLINK_NOFOLLOW))
        return FAIL(fault, FAULT_OTHER, "cannot change volume %.300s: %s; check the server's disk",
                    stored_volume_show(name).text, strerror(errno));
    poll(NULL, 0, ADMIT_TAKES_EFFECT_MS);
    return was_read_only;
}
