#include "policy/daemon/service.h"

#include "common/clock.h"
#include "common/text.h"
#include "policy/daemon/change.h"
#include "policy/daemon/counters.h"
#include "policy/daemon/export.h"
#include "policy/daemon/groups.h"
#include "policy/daemon/report.h"
#include "policy/daemon/users.h"
#include "policy/members.h"

#include <string.h>
#include <time.h>

static const struct operation {
    const char *name;
    int (*run)(struct call *call);
    bool only_reads;
} operations[] = {
    {"set", change_set, false},
    {"grant", change_grant, false},
    {"revoke", change_revoke, false},
    {"clear", change_clear, false},
    {"give", change_give, false},
    {"accept", change_accept, false},
    {"show", report_show, true},
    {"explain", report_explain, true},
    {"group-create", group_create, false},
    {"group-add", group_add, false},
    {"group-remove", group_remove, false},
    {"group-show", group_show, true},
    {"keys", export_keys, true},
    {"ranges", export_ranges, true},
};

int64_t service_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec;
}

int call_malformed(const struct call *call)
{
    return FAIL(call->fault, FAULT_USAGE,
                "the policy service does not understand this request; use the server's version "
                "of rtnfs");
}

int call_record(const struct call *call)
{
    const int result = audit_change(&call->service->audit, call->caller, call->operation,
                                    json_pack("{sO}", "request", call->request));

    if (result == -EDQUOT)
        return FAIL(call->fault, FAULT_DENIED,
                    "%s has filled their share of the server's audit log for today, so nothing "
                    "was changed; try again after midnight UTC, or ask the server's administrator "
                    "to raise audit_lines_per_user",
                    call->caller);
    return result;
}

int call_add_item(const struct call *call, json_t *item, size_t *page_bytes)
{
    *page_bytes += json_dumpb(item, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) + 1;
    if (json_array_append_new(json_object_get(call->reply, "items"), item))
        return -ENOMEM;
    return *page_bytes >= PAGE_BYTES;
}

/* What a call borrows. */
struct entrance {
    struct file_identity file;
    struct listed_member acts_as;
};

static int find_volume(const struct call *call, const struct operation *operation,
                       struct file_identity *out)
{
    const char *volume = json_string_value(json_object_get(call->request, "volume"));
    json_t *file = json_object_get(call->request, "file");

    /* Groups are the whole server's, so nobody changes one under the name that a volume gives. */
    if (operation->run == group_create || operation->run == group_add ||
        operation->run == group_remove)
        return -EINVAL;
    return file || !volume ? identity_from_json(file, out)
                           : text_unhex(volume, out->volume_id, VOLUME_ID_BYTES);
}

/* A malformed identity is for the operation to refuse. */
static int enter_volume(struct call *call, const struct operation *operation,
                        struct entrance *entrance)
{
    struct listed_member *acts_as = &entrance->acts_as;

    if (find_volume(call, operation, &entrance->file) < 0)
        return 0;
    call->volume_id = entrance->file.volume_id;
    TRY(members_read_admissions(call->volume_id, &call->admissions));
    int result = members_look_up(call->volume_id, call->caller, acts_as);

    if (result == -EACCES)
        return FAIL(call->fault, FAULT_DENIED,
                    "%s has no key slot in this volume; ask one of its admins to add you",
                    call->caller);
    TRY(result);
    if (!operation->only_reads && strcmp(acts_as->role, "member") != 0 &&
        strcmp(acts_as->role, "editor") != 0)
        return FAIL(call->fault, FAULT_DENIED,
                    "a %s changes no rules; ask an admin to see 'rtnfs key role'", acts_as->role);
    if (strcmp(acts_as->principal, call->caller) != 0 &&
        json_object_set_new(call->request, "admitted", json_string(call->caller)))
        return -ENOMEM;
    call->caller = acts_as->principal;
    return 0;
}

static int dispatch(struct call *call, struct entrance *entrance)
{
    if (!users_still_has(call->caller))
        return FAIL(call->fault, FAULT_DENIED,
                    "%s is not a user of this server; run 'rtnfs server add-user'", call->caller);
    for (size_t i = 0; call->operation && i < COUNT_OF(operations); i++)
        if (strcmp(call->operation, operations[i].name) == 0)
            return enter_volume(call, &operations[i], entrance) ?: operations[i].run(call);
    return call_malformed(call);
}

json_t *service_execute(struct policy_service *service, const char *caller, struct span request)
{
    AUTO(json_decref)
    json_t *parsed =
        json_loadb((const char *)request.data, request.size, JSON_REJECT_DUPLICATES, NULL);
    AUTO(json_decref) json_t *reply = json_pack("{s[]}", "items");
    struct fault fault = {0};
    struct call call = {
        .service = service,
        .caller = caller,
        .login = caller,
        .operation = json_string_value(json_object_get(parsed, "op")),
        .request = parsed,
        .reply = reply,
        .now = service_now(),
        .fault = &fault,
    };
    const int64_t started_ns = clock_now_ns();
    struct entrance entrance;
    int result = reply ? dispatch(&call, &entrance) : -ENOMEM;

    admissions_clear(&call.admissions);
    if (result < 0 && fault.kind == FAULT_NONE)
        fault_set(&fault, FAULT_OTHER,
                  "the policy service failed: %s; see the server's log/policy.log",
                  strerror(-result));
    counters_note_request(result < 0 ? fault.kind : FAULT_NONE, clock_now_ns() - started_ns);
    if (result >= 0)
        return TAKE(reply);
    if (fault.kind == FAULT_DENIED)
        audit_denial(&service->audit, caller, call.operation,
                     json_pack("{sO*}", "request", parsed));
    return json_of_fault(&fault);
}
