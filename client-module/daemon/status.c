/* What a mount's daemon gives as its status. */
#include "client-module/cache/disk.h"
#include "client-module/daemon/logging.h"
#include "client-module/daemon/state.h"
#include "client-module/published/authors.h"
#include "client-module/published/head.h"
#include "client-module/volume/alarms.h"
#include "client-module/volume/behind/mounted.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/publisher.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/standing.h"
#include "client-module/volume/volume.h"
#include "common/clock.h"
#include "common/text.h"
#include "keymgmt/peers.h"
#include "keymgmt/roles.h"
#include "tools/pin/keeper.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistr.h>

enum {
    OUTAGE_SILENCE_S = 5,
    MACHINES_SHOWN = 32,
    ALARMS_SHOWN = 16, /* so that the worst of paths still fit the control socket's reply */
};

json_t *json_of_text(const char *text)
{
    char escaped[4 * PATH_MAX];

    if (!*text)
        return json_null();
    if (!u8_check((const uint8_t *)text, strlen(text)))
        return json_string(text);
    text_escape(text, escaped, sizeof escaped);
    return json_string(escaped);
}

/* An outage hides the rest while it lasts, since it is what fails now. */
static const char *health_of(const struct alarms *alarms, const struct nfs_status *nfs)
{
    if (!nfs->connected || nfs->in_trouble || nfs->silent_ns >= OUTAGE_SILENCE_S * NS_PER_S)
        return "outage";
    return alarms->count ? alarm_kind_name(alarms->latest[0].kind) : "ok";
}

/* volume is NULL for a plain export. */
static void add_integrity(json_t *status, struct store *volume, const struct nfs_status *nfs)
{
    struct ledger *ledger = volume ? volume_ledger(volume) : NULL;
    struct fault trouble = volume ? publisher_trouble(volume) : (struct fault){0};
    struct alarms alarms = {0};
    json_t *list = json_array();

    if (volume)
        volume_alarms(volume, &alarms);
    for (size_t i = 0; i < alarms.count && i < ALARMS_SHOWN; i++) {
        const struct alarm *alarm = &alarms.latest[i];

        json_array_append_new(list, json_pack("{sssososI}", "kind", alarm_kind_name(alarm->kind),
                                              "path", json_of_text(alarm->path), "reason",
                                              json_of_text(alarm->reason), "time",
                                              (json_int_t)alarm->time));
    }
    json_object_set_new(status, "health", json_string(health_of(&alarms, nfs)));
    json_object_set_new(status, "alarm_count", json_integer((json_int_t)alarms.raised));
    json_object_set_new(status, "alarms", list);
    json_object_set_new(status, "ledger", json_of_text(ledger ? ledger_folder(ledger) : ""));
    json_object_set_new(status, "ledger_error", json_of_text(trouble.text));
}

static json_t *json_of_count(uint64_t count)
{
    return json_integer((json_int_t)count);
}

static json_t *json_of_machine(const struct daemon *daemon, const struct published_machine *machine)
{
    const uint64_t now = time(NULL);
    char id[2 * sizeof machine->id + 1];
    char slot[256];

    (void)snprintf(id, sizeof id, "%016" PRIx64, machine->id);
    author_name(daemon->keyring, machine->author, slot);
    return json_pack("{sssososo}", "machine", id, "slot", json_of_text(slot), "heard",
                     json_of_count(MIN(machine->time, INT64_MAX)), "seconds_ago",
                     json_of_count(now - MIN(now, machine->time)));
}

/* A server that holds the others' writes back shows in how long ago they were heard from. */
static void add_published(json_t *status, const struct daemon *daemon)
{
    struct published *published = daemon->share->published;
    AUTO(edition_release) struct edition *edition = published ? published_edition(published) : NULL;
    char head[HEAD_TEXT_BYTES] = "";
    json_t *list = json_array();
    size_t others = 0;

    for (unsigned i = 0; edition && i < edition->index.machine_count; i++) {
        const struct published_machine *machine = &edition->index.machines[i];

        if (machine->id != published_machine_id(published) && ++others <= MACHINES_SHOWN)
            json_array_append_new(list, json_of_machine(daemon, machine));
    }
    if (edition) {
        const struct volume_head latest = head_of(keyring_facts(daemon->keyring).volume_id,
                                                  published_index_head(&edition->index));

        (void)!head_format(&latest, head);
    }
    json_object_set_new(status, "head", json_of_text(head));
    json_object_set_new(status, "machine_count", json_of_count(others));
    json_object_set_new(status, "machines", list);
}

static void add_standing(json_t *status, const struct daemon *daemon)
{
    const struct own_standing own =
        daemon->keyring ? standing_now(daemon->store) : (struct own_standing){.end = NO_END};
    struct peer slot;

    json_object_set_new(status, "role", json_of_text(daemon->keyring ? role_name(own.role) : ""));
    json_object_set_new(status, "role_until",
                        own.end == NO_END ? json_null() : json_of_count(own.end));
    json_object_set_new(status, "key_awaits_admin",
                        daemon->keyring && keyring_own_peer(daemon->keyring, &slot) == 0
                            ? json_boolean(slot.awaits_admin)
                            : json_null());
}

static json_t *json_of_time(int64_t time)
{
    return time ? json_integer(time) : json_null();
}

static json_t *snapshots_of(const struct daemon *daemon)
{
    const struct history_summary summary = snapshots_summary(daemon->store);
    char schedule[SCHEDULE_TEXT_BYTES];

    schedule_spell(&summary.schedule, 0, schedule);
    return json_pack("{sisIsososssbso}", "count", (int)summary.count, "bytes",
                     (json_int_t)summary.bytes, "first_end", json_of_time(summary.first_end),
                     "last_end", json_of_time(summary.last_end), "schedule", schedule, "damaged",
                     summary.is_damaged, "folder", json_of_text(daemon->settings->snapshot_folder));
}

static json_t *disk_cache_of(const struct daemon *daemon)
{
    const struct cached *cached = &volume_of(daemon->store)->cached;
    const struct cache_room *room = disk_cache_room(daemon->disk);

    return json_pack("{sososososo}", "bytes", json_of_count(room_used(room)), "limit",
                     json_of_count(room->limit_bytes), "hit_bytes",
                     json_of_count(cached->hit_bytes), "miss_bytes",
                     json_of_count(cached->miss_bytes), "folder", json_of_text(room->folder));
}

static void add_cache(json_t *status, const struct daemon *daemon)
{
    const struct pin_state state =
        daemon->keeper ? pin_keeper_state(daemon->keeper) : (struct pin_state){0};
    struct volume *volume = daemon->disk ? volume_of(daemon->store) : NULL;
    const bool has_pins = volume && volume->pins.are_any;
    struct pin_paths paths = {0};
    json_t *list = json_array();

    if (volume)
        pins_copy(volume, &paths);
    EACH_PIN (path, &paths)
        json_array_append_new(list, json_of_text(path));
    json_object_set_new(status, "disk_cache", volume ? disk_cache_of(daemon) : json_null());
    json_object_set_new(status, "pins", list);
    json_object_set_new(status, "pins_current",
                        has_pins ? json_boolean(state.is_current) : json_null());
    json_object_set_new(status, "pin_error", json_of_text(has_pins ? state.trouble.text : ""));
    json_object_set_new(status, "offline", json_boolean(has_pins && offline_is_due(volume)));
}

static json_t *volume_id_of(const struct keyring *keyring)
{
    char id[2 * VOLUME_ID_BYTES + 1] = "";

    if (keyring)
        text_hex(keyring_facts(keyring).volume_id, VOLUME_ID_BYTES, id);
    return json_of_text(id);
}

/* While the connection is down, its own fault is the one that matters. */
static json_t *last_error_of(const struct nfs_status *nfs)
{
    char logged[sizeof nfs->last_fault.text];

    logging_last_error(logged, sizeof logged);
    if (nfs->last_fault.kind != FAULT_NONE && (!nfs->connected || nfs->in_trouble || !*logged))
        return json_of_text(nfs->last_fault.text);
    return json_of_text(logged);
}

json_t *share_report(void *context)
{
    const struct daemon *daemon = context;
    json_t *description = json_loads(daemon->settings->description ?: "{}", 0, NULL);

    json_object_set_new(description, "volume_id", volume_id_of(daemon->keyring));
    return description;
}

json_t *status_report(void *context)
{
    static const char *const lock_states[] = {
        [MOUNT_UNLOCKED] = "unlocked",
        [MOUNT_LOCKING] = "locking",
        [MOUNT_LOCKED] = "locked",
        [MOUNT_UNLOCKING] = "locked",
    };
    static const char *const behind_states[] = {"off", "ready", "running"};
    const struct daemon *daemon = context;
    json_t *status = json_object();
    struct mount_status mount;
    struct nfs_status nfs;

    nfs_client_status(daemon->share->client, &nfs);
    mount_status(daemon->mount, &mount);
    const struct spool_status spool =
        daemon->keyring ? mounted_status(daemon->store) : (struct spool_status){0};

    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"pid", json_integer(getpid())},
        {"mount_point", json_of_text(daemon->settings->mount.mount_point)},
        {"share", json_of_text(daemon->share->text)},
        {"volume_id", volume_id_of(daemon->keyring)},
        {"lock_state", json_of_text(daemon->keyring ? lock_states[mount.state] : "")},
        {"security", json_of_text(share_security_names[daemon->share->nfs.security])},
        {"compression", json_boolean(daemon->keyring && volume_of(daemon->store)->env.compresses)},
        {"principal", json_of_text(nfs_client_principal(daemon->share->client))},
        {"ticket_expiry", nfs.ticket_expiry ? json_integer(nfs.ticket_expiry) : json_null()},
        {"ticket_cache", json_of_text(nfs_client_ticket_cache(daemon->share->client))},
        {"connected", json_boolean(nfs.connected)},
        {"silent_seconds", json_integer(nfs.silent_ns / NS_PER_S)},
        {"connections", json_of_count(nfs.connections)},
        {"reconnects", json_of_count(nfs.reconnects)},
        {"unwritten_bytes", json_of_count(mount.unwritten_bytes)},
        {"write_behind", json_of_text(behind_states[spool.write_behind])},
        {"spooled_operations", json_of_count(spool.operations)},
        {"held_operations", json_of_count(spool.held_operations)},
        {"refused_operations", json_of_count(spool.refused_operations)},
        {"offline_operations", json_of_count(spool.offline_operations)},
        {"damaged_spools", json_of_count(spool.damaged_spools)},
        {"conflict_count", json_of_count(spool.conflicts)},
        {"snapshots", daemon->keyring ? snapshots_of(daemon) : json_null()},
        {"open_files", json_of_count(mount.open_files)},
        {"calls", json_of_count(nfs.calls)},
        {"bytes_sent", json_of_count(nfs.bytes_sent)},
        {"bytes_received", json_of_count(nfs.bytes_received)},
        {"last_error", last_error_of(&nfs)},
        {"log", json_of_text(logging_path())},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(status, fields[i].key, fields[i].value);
    add_cache(status, daemon);
    add_standing(status, daemon);
    add_published(status, daemon);
    add_integrity(status, daemon->settings->plain ? NULL : daemon->store, &nfs);
    return status;
}
