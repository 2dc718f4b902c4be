/* The daemon's side of rtnfs acl, for sealed ranges and compressed files. */
#include "client-module/daemon/task.h"

#include "client-module/volume/read/fetch.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/update/expand.h"
#include "common/clock.h"
#include "common/text.h"
#include "keymgmt/held_record.h"
#include "keymgmt/roles.h"
#include "tools/rekey/reseal.h"

#include <string.h>

/* The command holds the file open, so the mount knows it. */
static int find_file(const struct task *task, json_t *request, struct object **out,
                     struct fault *fault)
{
    const char *text = json_string_value(json_object_get(request, "object"));
    uint8_t id[OBJECT_ID_BYTES];

    TRY(text ? text_unhex(text, id, sizeof id) : -EINVAL);
    *out = object_find(volume_of(task->store), id);
    if (!*out || (*out)->is_directory)
        return FAIL(fault, FAULT_OTHER, "the file has just been replaced; try again");
    return 0;
}

static int read_verb(const char *name, enum reseal_verb *out)
{
    static const char *const verbs[] = {
        [RESEAL_SEAL] = "seal",     [RESEAL_SET] = "set",     [RESEAL_GRANT] = "grant",
        [RESEAL_REVOKE] = "revoke", [RESEAL_CLEAR] = "clear", [RESEAL_GIVE] = "give",
        [RESEAL_ACCEPT] = "accept",
    };

    for (*out = 0; *out < COUNT_OF(verbs); (*out)++)
        if (strcmp(name, verbs[*out]) == 0)
            return 0;
    return -EINVAL;
}

/* A name with no realm is in the caller's. */
static int read_names(const struct task *task, const json_t *names, struct reseal *change)
{
    SCOPED(held_record_clear) struct held_record held = {0};

    TRY(keyring_refresh(task->keyring));
    TRY(held_record_of(task->keyring, &held));
    for (size_t i = 0; i < json_array_size(names) && !change->objection; i++) {
        const char *name = json_string_value(json_array_get(names, i));

        if (name && *name == '@')
            change->objection = "a sealed range takes no group, since the server keeps its "
                                "members; name each user";
        else if (i == SEALED_READERS_MAX)
            change->objection = "a sealed range has at most 64 readers; name fewer";
        else if (!name || record_qualify(&held.record, name, volume_of(task->store)->principal,
                                         nfs_client_principal(task->share->client),
                                         change->names[change->name_count++]) < 0)
            change->objection = "a name is too long for a user's; check it";
    }
    return 0;
}

static int read_change(const struct task *task, json_t *request, struct reseal *out)
{
    const char *verb;
    json_int_t first;
    json_int_t end;

    if (json_unpack(request, "{sssIsI}", "verb", &verb, "first", &first, "end", &end) ||
        first < 0 || first >= end || (uint64_t)end > BLOCKS_MAX)
        return -EINVAL;
    out->first = first;
    out->end = end;
    out->whole = json_is_true(json_object_get(request, "whole"));
    if (json_is_true(json_object_get(request, "expires")))
        out->objection = "a sealed range takes no --until, since a key cannot expire; revoke the "
                         "right when it is to end";
    TRY(read_names(task, json_object_get(request, "names"), out));
    return read_verb(verb, &out->verb);
}

/* Those that have the file keep its blocks under the keys that they had. */
static int name_snapshots(const struct task *task, struct object *file, json_t *reply)
{
    SCOPED(snapshot_list_clear) struct snapshot_list snapshots = {0};
    int64_t born = 0;

    TRY(snapshots_fetch_usable(task->store, &snapshots));
    TRY(snapshots.count ? snapshots_ask_birth(file, &born) : 0);
    return task_name_snapshots(&snapshots, born, INT64_MAX, reply);
}

int task_seal(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    AUTO(object_release) struct object *object = NULL;
    AUTO_FREE struct reseal *change = calloc(1, sizeof *change);

    if (!change)
        return -ENOMEM;
    change->fault = fault;
    TRY(read_change(task, request, change));
    TRY(find_file(task, request, &object, fault));
    const bool applying = json_is_true(json_object_get(request, "apply"));
    int concerned = reseal_check(object, change);

    /* The list is in the spill, which the caller may not read, or not until they have accepted. */
    if (concerned == -EACCES && !applying)
        concerned = 1;
    if (concerned <= 0)
        return concerned;
    TRY(task_require_writable(task, fault));
    if (json_object_set_new(reply, "concerned", json_true()))
        return -ENOMEM;
    if (!applying)
        return 0;
    TRY(reseal_apply(&task->workers, object, change));
    return reseal_scrub_log(task->store) ?: name_snapshots(task, object, reply);
}

int task_expand(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    AUTO(object_release) struct object *object = NULL;

    (void)reply;
    TRY(find_file(task, request, &object, fault));
    int more = expand_is_due(object);

    TRY(more > 0 ? task_require_writable(task, fault) : 0);
    for (uint64_t block = 0; more > 0;)
        more = task_is_wanted(task) ? expand_step(object, &block) : -EINTR;
    return more;
}

static const char *standing_of(const struct object *object, const struct sealed_key *key)
{
    AUTO_SECRET struct secret *secret = NULL;
    int result = sealed_unwrap(object->volume->keyring, object->id, key, &secret);

    return result == 0 ? "open" : result == -EBADMSG ? "forged" : "closed";
}

static json_t *describe(const struct object *object, const struct sealed_key *key)
{
    const char *state = key->number ? "sealing" : "unsealing";
    json_t *readers = json_array();
    char name[256];

    for (struct reader in = reader_of(key->readers); reader_name(&in, name) == 0;)
        json_array_append_new(readers, task_text(name));
    return json_pack("{sIsosososossss}", "first", (json_int_t)key->first, "last",
                     task_last_block(key->end), "owner", task_text(key->owner), "offered_to",
                     *key->heir ? task_text(key->heir) : json_null(), "readers", readers, "state",
                     key->state == SEALED_DONE ? "sealed" : state, "key", standing_of(object, key));
}

static int send_ranges(const struct task *task, struct view *view)
{
    struct sealed_key key;
    struct span list;

    TRY(fetch_current(view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1));
    TRY(view_extensions(view, &list));
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;)
        if (key.state != SEALED_FORMER)
            task_send(task, json_pack("{so}", "item", describe(view->object, &key)));
    return 0;
}

int task_list_sealed(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    AUTO(object_release) struct object *object = NULL;

    TRY(find_file(task, request, &object, fault));
    SCOPED(view_close) struct view view = view_of(object);

    TRY(fetch_current(&view, clock_now_ns(), NULL, 0));
    const int result = view.version->has_sealed_ranges ? send_ranges(task, &view) : 0;

    /* A list in the spill is only for those who may read some block. */
    TRY(result == -EACCES ? 0 : result);
    return json_object_update_new(reply, json_pack("{sbso}", "hidden", result < 0, "caller",
                                                   task_text(object->volume->principal)))
               ? -ENOMEM
               : 0;
}
