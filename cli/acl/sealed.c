#include "cli/acl/sealed.h"

#include "cli/acl/print.h"
#include "cli/output.h"
#include "cli/snapshot/snapshot.h"
#include "cli/task_ask.h"
#include "client-module/daemon/relay.h"
#include "format/layout.h"

#include <string.h>
#include <sys/param.h>

struct extent {
    json_int_t first;
    json_int_t end;
};

static bool is_op(const json_t *request, const char *op)
{
    return strcmp(json_string_value(json_object_get(request, "op")), op) == 0;
}

static json_t *object_of_request(const json_t *request)
{
    return json_object_get(json_object_get(request, "file"), "object");
}

static struct extent extent_of(const json_t *first, const json_t *last)
{
    return (struct extent){json_integer_value(first), json_is_integer(last)
                                                          ? json_integer_value(last) + 1
                                                          : (json_int_t)BLOCKS_MAX};
}

int acl_list_sealed(const struct mount_entry *mount, const json_t *request, json_t **reply,
                    struct fault *fault)
{
    AUTO(json_decref)
    json_t *task = json_pack("{sssO}", "task", "list-sealed", "object", object_of_request(request));

    TRY(task_ask(mount, task, reply, fault));
    return output_sort(json_object_get(*reply, "items"), acl_compare_blocks);
}

/* Those who gain or lose the key. Losing the right to write leaves it. */
static json_t *names_of(const json_t *request)
{
    const json_t *entries = json_object_get(request, "entries");
    json_t *names = json_array();

    if (json_object_get(request, "who"))
        json_array_append(names, json_object_get(request, "who"));
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);

        if (!is_op(request, "revoke") ||
            strcmp(json_string_value(json_array_get(entry, 1)), "read") == 0)
            json_array_append(names, json_array_get(entry, 0));
    }
    return names;
}

static int add_task(json_t *tasks, const json_t *request, const char *verb, struct extent extent)
{
    const bool whole = !json_object_get(request, "blocks") && !is_op(request, "accept");

    return json_array_append_new(tasks,
                                 json_pack("{sssOsssIsIsbsbso}", "task", "seal", "object",
                                           object_of_request(request), "verb", verb, "first",
                                           extent.first, "end", extent.end, "whole", whole,
                                           "expires", json_object_get(request, "until") != NULL,
                                           "names", names_of(request)))
               ? -ENOMEM
               : 0;
}

/* The service only says where to look. Whether a range is on offer is in its owner's statement. */
static int add_offers(const struct mount_entry *mount, const json_t *request, struct extent wanted,
                      json_t *tasks, struct fault *fault)
{
    AUTO(json_decref) json_t *show = json_deep_copy(request);
    AUTO(json_decref) json_t *sealed = NULL;
    AUTO(json_decref) json_t *shown = NULL;
    struct extent run = {0};

    TRY(acl_list_sealed(mount, request, &sealed, fault));
    if (!json_array_size(json_object_get(sealed, "items")) &&
        !json_is_true(json_object_get(sealed, "hidden")))
        return 0;
    json_object_del(show, "blocks");
    TRY(json_object_set_new(show, "op", json_string("show")) ? -ENOMEM : 0);
    TRY(relay_ask(mount, show, &shown, fault));
    const json_t *rules = json_object_get(shown, "items");

    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        struct extent each =
            extent_of(json_object_get(rule, "first"), json_object_get(rule, "last"));

        each = (struct extent){MAX(each.first, wanted.first), MIN(each.end, wanted.end)};
        if (each.first >= each.end ||
            !json_equal(json_object_get(rule, "offered_to"), json_object_get(sealed, "caller")))
            continue;
        if (run.end && run.end != each.first)
            TRY(add_task(tasks, request, "accept", run));
        run = (struct extent){run.end && run.end == each.first ? run.first : each.first, each.end};
    }
    return run.end ? add_task(tasks, request, "accept", run) : 0;
}

/* Leaves in the list only the tasks that concern a sealed range. */
static int run_tasks(const struct mount_entry *mount, json_t *tasks, bool apply,
                     struct fault *fault)
{
    bool has_told = false;

    for (size_t i = json_array_size(tasks); i-- > 0;) {
        json_t *task = json_array_get(tasks, i);
        AUTO(json_decref) json_t *reply = NULL;

        TRY(json_object_set_new(task, "apply", json_boolean(apply)) ? -ENOMEM : 0);
        TRY(task_ask(mount, task, &reply, fault));
        has_told = has_told || snapshot_tell_of_old(stderr, reply);
        if (!json_object_get(reply, "concerned"))
            json_array_remove(tasks, i);
    }
    return 0;
}

int acl_change(const struct mount_entry *mount, json_t *request, bool seal, json_t **reply,
               struct fault *fault)
{
    AUTO(json_decref) json_t *tasks = json_array();

    /* The seal has no end, so all of that must be the caller's. */
    if (seal && !json_object_get(request, "blocks") &&
        json_object_set_new(request, "blocks", json_pack("[iI]", 0, (json_int_t)BLOCKS_MAX - 1)))
        return -ENOMEM;
    const json_t *blocks = json_object_get(request, "blocks");
    const struct extent extent = extent_of(json_array_get(blocks, 0), json_array_get(blocks, 1));

    if (is_op(request, "accept"))
        TRY(add_offers(mount, request, extent, tasks, fault));
    else
        TRY(add_task(tasks, request,
                     seal ? "seal" : json_string_value(json_object_get(request, "op")), extent));
    TRY(run_tasks(mount, tasks, false, fault));
    TRY(relay_ask(mount, request, reply, fault));
    return run_tasks(mount, tasks, true, fault);
}
