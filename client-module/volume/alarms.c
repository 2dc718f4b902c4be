#include "client-module/volume/alarms.h"

#include "client-module/ledger/ledger.h"
#include "client-module/volume/object.h"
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

void volume_alarm(struct volume *volume, enum alarm_kind kind, const char *path, const char *reason)
{
    struct alarm alarm = {.kind = kind, .time = time(NULL)};
    const char *remedy = strstr(reason, "; ");

    (void)snprintf(alarm.path, sizeof alarm.path, "%s", path);
    (void)snprintf(alarm.reason, sizeof alarm.reason, "%.*s",
                   (int)(remedy ? (size_t)(remedy - reason) : strlen(reason)), reason);
    if (!remedy)
        remedy = kind == ALARM_ROLLBACK ? "; " LEDGER_REMEDY : "; restore it from a backup";
    if (list_alarm(volume, &alarm))
        log_error("integrity: %s: %s%s", alarm.path, alarm.reason, remedy);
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

static int raise_at(struct object *object, const char *child, enum alarm_kind kind, const char *why)
{
    char parent[ALARM_PATH_BYTES];
    char path[ALARM_PATH_BYTES];
    size_t child_bytes = child ? 1 + strnlen(child, NAME_MAX) : 0;
    const char *start = object_path(object, parent, sizeof parent - child_bytes);

    (void)snprintf(path, sizeof path, "%s%s%s", start, child || !*start ? "/" : "",
                   child ? child : "");
    if (!child) {
        WITH_LOCK(&object->volume->lock);

        object->alarmed = true;
    }
    volume_alarm(object->volume, kind, path, why);
    return -EIO;
}

int object_alarm(struct object *object, const char *child, const char *why)
{
    return raise_at(object, child, ALARM_DAMAGE, why);
}

bool object_is_damage(int result)
{
    return result == -EBADMSG || result == REFUSED_ROLLBACK || result == REFUSED_FORK ||
           result == REFUSED_RETIRED;
}

int object_refuse(struct object *object, const char *child, int result, const char *what)
{
    char text[1024];

    switch (result) {
    case -EPROTONOSUPPORT:
        log_error("%s/%s: its %s is in a newer format; upgrade rtnfs",
                  object_path(object, text, sizeof text), child ? child : "", what);
        return -EIO;
    case -EBADMSG:
        (void)snprintf(text, sizeof text, "its %s is damaged or was changed on the server", what);
        return object_alarm(object, child, text);
    case REFUSED_RETIRED:
        return object_alarm(object, child, "it is sealed under a retired key epoch");
    case REFUSED_ROLLBACK:
        return raise_at(object, child, ALARM_ROLLBACK,
                        "the server returned an older state than this machine has seen (a "
                        "rollback)");
    case REFUSED_FORK:
        return raise_at(object, child, ALARM_ROLLBACK,
                        "the server returned a state from another history than this machine has "
                        "seen (a rollback)");
    default:
        return result;
    }
}
