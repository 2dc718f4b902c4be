#include "tools/mirror/rules.h"

#include "common/text.h"
#include "format/mirror.h"
#include "policy/bundle.h"
#include "policy/client.h"
#include "policy/protocol.h"
#include "rpcsec_gss/client.h"

#include <string.h>

enum {
    REQUEST_BYTES = POLICY_REQUEST_BYTES_MAX - 4096 /* after which no more files are added */
};

struct asking {
    const struct work *work;
    struct rpc_client *client;
    char volume[2 * VOLUME_ID_BYTES + 1];
    size_t bytes; /* of all replies, so that they end */
    json_t *groups;
    struct fault *fault;
};

static void asking_clear(struct asking *asking)
{
    rpc_client_free_scoped(&asking->client);
    json_decref(asking->groups);
}

static int refuse_reply(struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER,
                "the policy service's rules are malformed, or come to over %d MiB, so the copy "
                "stays as it is; check the server",
                BUNDLE_BYTES_MAX >> 20);
}

static int ask_once(struct asking *asking, const json_t *request, json_t **reply)
{
    const struct mirror_settings *settings = asking->work->settings;
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);

    TRY(text ? 0 : -ENOMEM);
    TRY(asking->client ? 0 : settings->connect(settings->context, &asking->client, asking->fault));
    const int result = policy_exchange(asking->client, span_of_text(text), reply);

    if (result < 0)
        return FAIL(
            asking->fault, FAULT_UNREACHABLE,
            "the policy service did not answer (%s), and a copy needs its rules; run this again",
            strerror(-result));
    asking->bytes += json_dumpb(*reply, NULL, 0, JSON_COMPACT);
    return asking->bytes > BUNDLE_BYTES_MAX ? refuse_reply(asking->fault)
                                            : fault_from_json(*reply, asking->fault);
}

/* Takes the request. Gives its first reply, with the items of all. */
static int ask(struct asking *asking, json_t *given, json_t **reply)
{
    AUTO(json_decref) json_t *request = given;

    if (json_object_set_new(request, "volume", json_string(asking->volume)))
        return -ENOMEM;
    TRY(ask_once(asking, request, reply));
    for (json_t *next = json_object_get(*reply, "next"); next;) {
        AUTO(json_decref) json_t *page = NULL;

        TRY(json_object_set(request, "from", next) ? -ENOMEM : ask_once(asking, request, &page));
        if (json_array_extend(json_object_get(*reply, "items"), json_object_get(page, "items")) ||
            !json_array_size(json_object_get(page, "items")))
            return refuse_reply(asking->fault);
        json_object_del(*reply, "next");
        json_object_set(*reply, "next", json_object_get(page, "next"));
        next = json_object_get(*reply, "next");
    }
    return 0;
}

static struct asking asking_of(const struct work *work, struct fault *fault)
{
    struct asking asking = {work, .groups = json_object(), .fault = fault};

    text_hex(work->record.volume_id, VOLUME_ID_BYTES, asking.volume);
    return asking;
}

int rules_list(const struct work *work, json_t **out, struct fault *fault)
{
    SCOPED(asking_clear) struct asking asking = asking_of(work, fault);
    AUTO(json_decref) json_t *reply = NULL;

    TRY(ask(&asking, json_pack("{ss}", "op", "keys"), &reply));
    *out = json_incref(json_object_get(reply, "items"));
    return json_is_array(*out) ? 0 : refuse_reply(fault);
}

static int add_file(sqlite3_stmt *row, void *files)
{
    uint8_t id[OBJECT_ID_BYTES];
    char object[2 * OBJECT_ID_BYTES + 1];

    TRY(index_column(row, 0, id));
    text_hex(id, sizeof id, object);
    return json_array_append_new(files, json_pack("{sssss[]}", "object", object, "creator",
                                                  database_text(row, 1), "ranges"))
               ? -ENOMEM
               : 0;
}

/* For as many files from `first` on as fit in a request. Returns how many. */
static int ask_ranges(struct asking *asking, const json_t *files, size_t first)
{
    AUTO(json_decref) json_t *wanted = json_array();
    AUTO(json_decref) json_t *reply = NULL;
    size_t count = 0;

    for (size_t bytes = 0; bytes < REQUEST_BYTES && first + count < json_array_size(files);
         count++) {
        const json_t *file = json_array_get(files, first + count);
        json_t *pair =
            json_pack("[OO]", json_object_get(file, "object"), json_object_get(file, "creator"));

        if (json_array_append_new(wanted, pair))
            return -ENOMEM;
        bytes += json_dumpb(pair, NULL, 0, JSON_COMPACT) + 1;
    }
    TRY(ask(asking, json_pack("{sssO}", "op", "ranges", "files", wanted), &reply));
    const json_t *items = json_object_get(reply, "items");

    for (size_t i = 0; i < json_array_size(items); i++) {
        json_int_t place;
        json_t *range;

        if (json_unpack(json_array_get(items, i), "[Io!]", &place, &range) ||
            (size_t)place >= count ||
            json_array_append(json_object_get(json_array_get(files, first + place), "ranges"),
                              range))
            return refuse_reply(asking->fault);
    }
    return (int)count;
}

/* Nothing tells any more whom the rules of the snapshot's time kept out. */
static int shut_if_lost(json_t *file)
{
    json_t *ranges = json_object_get(file, "ranges");

    return !json_array_size(ranges) && json_array_append_new(ranges, json_pack("[inn[]]", 0))
               ? -ENOMEM
               : 0;
}

static int ask_group(json_t *who, void *argument)
{
    struct asking *asking = argument;
    const char *name = json_string_value(who) + 1;
    AUTO(json_decref) json_t *reply = NULL;

    if (*json_string_value(who) != '@' || json_object_get(asking->groups, name))
        return 0;
    TRY(ask(asking, json_pack("{ssss}", "op", "group-show", "group", name), &reply));
    return json_object_set_new(asking->groups, name,
                               json_pack("{sOsO}", "manager", json_object_get(reply, "manager"),
                                         "members", json_object_get(reply, "items")))
               ? refuse_reply(asking->fault)
               : 0;
}

static int gather_files(struct asking *asking, const json_t *keys, json_t *files)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        struct object_key key;

        if (text_unhex(json_string_value(json_array_get(keys, i)) ?: "", &key, sizeof key) < 0)
            return refuse_reply(asking->fault);
        TRY(index_each(
            asking->work->folder->index,
            "SELECT id, creator FROM objects WHERE key = ?1 AND NOT is_directory AND EXISTS"
            " (SELECT 1 FROM names WHERE object = ?1 AND change < " REMOVED ")",
            VALUES(value_of_key(&key)), add_file, files));
    }
    for (size_t done = 0; done < json_array_size(files);) {
        const int count = ask_ranges(asking, files, done);

        TRY(count);
        done += count;
    }
    for (size_t i = 0; i < json_array_size(files); i++)
        TRY(shut_if_lost(json_array_get(files, i)));
    return bundle_each_name(files, ask_group, asking);
}

int rules_stage(const struct work *work, const struct moment *moment, const json_t *keys,
                struct fault *fault)
{
    SCOPED(asking_clear) struct asking asking = asking_of(work, fault);
    AUTO(json_decref) json_t *files = json_array();
    int64_t missing = 0;
    int64_t names = 0;
    int64_t objects = 0;

    TRY(gather_files(&asking, keys, files));
    TRY(database_number(work->folder->index, "SELECT count(*) FROM missing", NULL, &missing));
    TRY(database_number(work->folder->index,
                        "SELECT count(*) FROM names INDEXED BY links WHERE change < " REMOVED, NULL,
                        &names));
    TRY(database_number(
        work->folder->index,
        "SELECT count(DISTINCT object) FROM names INDEXED BY links WHERE change < " REMOVED, NULL,
        &objects));
    AUTO(json_decref)
    json_t *bundle =
        json_pack("{sisssIsIsIsIsssOsO}", "version", BUNDLE_VERSION, "volume", asking.volume,
                  "time", (json_int_t)moment->snapshot.time, "missing", (json_int_t)missing,
                  "names", (json_int_t)names, "objects", (json_int_t)objects, "schedule",
                  moment->schedule, "files", files, "groups", asking.groups);
    AUTO_FREE char *text = json_dumps(bundle, JSON_COMPACT);

    if (!text)
        return -ENOMEM;
    if (bundle_check(bundle) < 0 || strlen(text) > BUNDLE_BYTES_MAX)
        return refuse_reply(fault);
    return folder_write_file(work->folder->staged, MIRROR_BUNDLE, span_of_text(text));
}
