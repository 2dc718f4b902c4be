#include "client-module/volume/alarms.h"

#include "client-module/published/authors.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/snapshot/store.h"
#include "common/log.h"

#include <stdio.h>
#include <sys/param.h>

const char *alarm_kind_name(enum alarm_kind kind)
{
    return kind == ALARM_ROLLBACK ? "rollback" : "damage";
}

/* Puts it first, and returns whether it is new. */
static bool list_alarm(struct volume *volume, const struct alarm *alarm)
{
    WITH_LOCK(&volume->lock);
    struct alarms *alarms = &volume->alarms;
    size_t at = 0;
    bool is_new;

    while (at < alarms->count && (strcmp(alarms->latest[at].path, alarm->path) != 0 ||
                                  strcmp(alarms->latest[at].reason, alarm->reason) != 0))
        at++;
    is_new = at == alarms->count;
    alarms->raised += is_new;
    alarms->raised_of[alarm->kind] += is_new;
    alarms->count = MIN(alarms->count + is_new, ALARMS_MAX);
    memmove(alarms->latest + 1, alarms->latest, MIN(at, ALARMS_MAX - 1) * sizeof *alarm);
    alarms->latest[0] = *alarm;
    return is_new;
}

void volume_alarm(struct volume *volume, enum alarm_kind kind, const char *path, const char *alias,
                  const char *reason)
{
    struct alarm alarm = {.kind = kind, .time = time(NULL)};
    const char *remedy = strstr(reason, "; ");

    (void)snprintf(alarm.path, sizeof alarm.path, "%s", path);
    (void)snprintf(alarm.reason, sizeof alarm.reason, "%.*s",
                   (int)(remedy ? (size_t)(remedy - reason) : strlen(reason)), reason);
    if (!remedy)
        remedy = kind == ALARM_ROLLBACK ? "; " LEDGER_REMEDY : "; restore it from a backup";
    bool is_new = list_alarm(volume, &alarm);

    if (volume->snapshot && volume->snapshot->folder_name) {
        (void)snprintf(alarm.path, sizeof alarm.path, "/%s/%s%s", volume->snapshot->folder_name,
                       volume->snapshot->name, path);
        is_new = list_alarm(volume->snapshot->live, &alarm);
    }
    if (is_new)
        log_about(LOG_LEVEL_ERROR, (struct log_subject){"integrity: ", alarm.path, alias}, "%s%s",
                  alarm.reason, remedy);
}

void volume_alarms(struct store *store, struct alarms *out)
{
    WITH_LOCK(&volume_of(store)->lock);

    *out = volume_of(store)->alarms;
}

uint64_t volume_alarms_raised(struct store *store, enum alarm_kind kind)
{
    WITH_LOCK(&volume_of(store)->lock);

    return volume_of(store)->alarms.raised_of[kind];
}

bool volume_alarm_find(struct store *store, const char *path, struct alarm *out)
{
    WITH_LOCK(&volume_of(store)->lock);
    const struct alarms *alarms = &volume_of(store)->alarms;

    for (size_t i = 0; i < alarms->count; i++) {
        if (strcmp(alarms->latest[i].path, path) == 0) {
            *out = alarms->latest[i];
            return true;
        }
    }
    return false;
}

/* What the logs call an object, or its child. */
struct naming {
    char path[ALARM_PATH_BYTES];
    struct store_alias alias;
};

static void name_object(struct object *object, const struct dir_entry *child, struct naming *out)
{
    char parent[ALARM_PATH_BYTES];
    size_t child_bytes = child ? 1 + strnlen(child->name, NAME_MAX) : 0;
    const char *start = object_path(object, parent, sizeof parent - child_bytes);

    (void)snprintf(out->path, sizeof out->path, "%s%s%s", start, child || !*start ? "/" : "",
                   child ? child->name : "");
    out->alias = store_alias_of(child ? child->id : object->id);
}

static void log_error_at(struct object *object, const struct dir_entry *child, const char *text)
{
    struct naming naming;

    name_object(object, child, &naming);
    log_about(LOG_LEVEL_ERROR, (struct log_subject){NULL, naming.path, naming.alias.text}, "%s",
              text);
}

void object_log_error(struct object *object, const char *text)
{
    log_error_at(object, NULL, text);
}

static int raise_at(struct object *object, const struct dir_entry *child, enum alarm_kind kind,
                    const char *why)
{
    struct naming naming;

    name_object(object, child, &naming);
    if (!child) {
        WITH_LOCK(&object->volume->lock);

        object->alarmed = true;
    }
    volume_alarm(object->volume, kind, naming.path, naming.alias.text, why);
    return STORE_DAMAGED;
}

int object_alarm(struct object *object, const struct dir_entry *child, const char *why)
{
    return raise_at(object, child, ALARM_DAMAGE, why);
}

/* A key holder can publish nonsense, so an alarm that rests on their word alone says whose. */
void volume_explain_age(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES], int verdict,
                        struct fault *out)
{
    const char *what = verdict == VERDICT_FORK ? "a state from another history" : "an older state";
    struct published_entry published = {0};
    struct ledger_entry held = {0};
    char name[256];

    if (verdict == VERDICT_UNCHECKED) {
        fault_set(out, FAULT_INTEGRITY,
                  "it cannot be checked while the published ledger is refused; see the alarm for "
                  "that");
    } else if (verdict == VERDICT_LEDGER_BEHIND || verdict == VERDICT_LEDGER_FORKED) {
        fault_set(out, FAULT_INTEGRITY, "its writer had read %s; " PUBLISHED_REMEDY,
                  verdict == VERDICT_LEDGER_BEHIND
                      ? "a later published ledger than the server shows (a rollback)"
                      : "a published ledger from another history than the server shows (a fork)");
    } else if (volume->ledger && ledger_recall(volume->ledger, id, &held) == 0 &&
               published_peek(volume->published, id, &published) == 0 && published.generation &&
               published.generation >= held.generation &&
               !(verdict == VERDICT_FORK && (held.flags & LEDGER_UNSETTLED)) &&
               memcmp(published.digest, held.digest, sizeof published.digest) != 0) {
        author_name(volume->keyring, published.author, name);
        fault_set(
            out, FAULT_INTEGRITY,
            "the server returned %s than key slot '%.100s' has published (a %s); " LEDGER_REMEDY
            ", or if that slot has published nonsense, have an admin run 'rtnfs ledger void'",
            what, name, verdict == VERDICT_FORK ? "fork" : "rollback");
    } else {
        fault_set(out, FAULT_INTEGRITY,
                  "the server returned %s than this machine has seen (a %s); " LEDGER_REMEDY, what,
                  verdict == VERDICT_FORK ? "fork" : "rollback");
    }
}

void volume_alarm_by_id(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES],
                        enum verdict verdict)
{
    AUTO(object_release) struct object *object = object_find(volume, id);
    const struct store_alias alias = store_alias_of(id);
    struct fault fault;

    volume_explain_age(volume, id, verdict, &fault);
    if (object)
        (void)raise_at(object, NULL, ALARM_ROLLBACK, fault.text);
    else
        volume_alarm(volume, ALARM_ROLLBACK, alias.text, alias.text, fault.text);
}

int object_refuse(struct object *object, const struct dir_entry *child, int result,
                  const char *what)
{
    struct fault fault;
    char text[1024];

    switch (result) {
    case VERDICT_NEWER_FORMAT:
        (void)snprintf(text, sizeof text, "its %s is in a newer format; upgrade rtnfs", what);
        log_error_at(object, child, text);
        return -EIO;
    case VERDICT_DAMAGED:
    case VERDICT_LATER_EPOCH:
        (void)snprintf(text, sizeof text, "its %s is damaged or was changed on the server", what);
        return object_alarm(object, child, text);
    case VERDICT_KEYS_SPENT:
        log_error_at(object, child, "it has worn out all of its data keys; copy it to a new file");
        return -ENOSPC;
    case VERDICT_MISPLACED:
        return object_alarm(object, child, "its header belongs to another object");
    case VERDICT_RETIRED_EPOCH:
        return object_alarm(object, child, "it is sealed under a retired key epoch");
    case VERDICT_SEAL_LOST:
        return object_alarm(
            object, child,
            "a sealed range was removed or changed, and not by its owner; restore "
            "the file, or if it was restored on purpose, run 'rtnfs ledger accept'");
    case VERDICT_UNCHECKED: /* the published ledger has the alarm */
        volume_explain_age(object->volume, NULL, result, &fault);
        log_error_at(object, child, fault.text);
        return STORE_DAMAGED;
    case VERDICT_LEDGER_BEHIND:
    case VERDICT_LEDGER_FORKED:
    case VERDICT_ROLLBACK:
    case VERDICT_FORK:
        volume_explain_age(object->volume, child ? child->id : object->id, result, &fault);
        return raise_at(object, child, ALARM_ROLLBACK, fault.text);
    default:
        return result;
    }
}
