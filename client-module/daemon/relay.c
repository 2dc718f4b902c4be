#include "client-module/daemon/relay.h"

#include "common/text.h"
#include "policy/client.h"
#include "policy/protocol.h"

#include <stdio.h>
#include <string.h>

enum {
    PATIENCE_MS = 120000,
    PORT_AFTER_NFS = 2,
    ITEMS_MAX = 2 * FILE_RANGES_MAX,
};

uint16_t relay_port(const struct share *share)
{
    if (share->policy_port)
        return share->policy_port;
    return share->profile_path ? share->profile.policy_port
                               : share_nfs_port(share) + PORT_AFTER_NFS;
}

int relay_credentials(const struct share *share, struct credentials **out, struct fault *fault)
{
    const struct profile *profile = share->profile_path ? &share->profile : NULL;

    TRY(credentials_new_for(POLICY_SERVICE_NAME, profile, share->host, out, fault));
    /* The default cache may have passed to someone else since the mount was made. */
    if (strcmp(credentials_principal(*out), nfs_client_principal(share->client)) != 0)
        return FAIL(fault, FAULT_KERBEROS, "the Kerberos ticket is not that of %s; run 'kinit'",
                    nfs_client_principal(share->client));
    return 0;
}

static int call_service(const struct share *share, struct span request, json_t **reply,
                        struct fault *fault)
{
    AUTO(credentials_free) struct credentials *credentials = NULL;

    TRY(relay_credentials(share, &credentials, fault));
    return policy_call(share->host, relay_port(share), credentials, request, reply, fault);
}

json_t *relay_serve(const struct share *share, struct span request)
{
    struct fault fault = {FAULT_OTHER, "the mount's daemon is out of memory"};
    json_t *reply = NULL;

    return call_service(share, request, &reply, &fault) < 0 ? json_of_fault(&fault) : reply;
}

static int ask_once(const struct mount_entry *mount, const json_t *request, json_t **reply,
                    struct fault *fault)
{
    AUTO_FREE char *body = json_dumps(request, JSON_COMPACT);
    char text[CONTROL_REQUEST_BYTES_MAX];

    if (!body)
        return FAIL(fault, FAULT_USAGE, "a name is not UTF-8 text; check the names");
    if (text_format(text, sizeof text, CONTROL_POLICY "%s", body) < 0)
        return FAIL(fault, FAULT_USAGE, "the names come to over %d bytes; give fewer at a time",
                    CONTROL_REQUEST_BYTES_MAX);
    TRY(control_ask(mount, text, PATIENCE_MS, reply, fault));
    if (json_object_get(*reply, "errno"))
        return FAIL(fault, FAULT_OTHER,
                    "the daemon of '%.500s' cannot pass this on: %s; use an encrypted mount, or "
                    "try again if it is busy",
                    mount->path,
                    strerror((int)json_integer_value(json_object_get(*reply, "errno"))));
    return fault_from_json(*reply, fault);
}

int relay_ask(const struct mount_entry *mount, json_t *request, json_t **reply, struct fault *fault)
{
    TRY(ask_once(mount, request, reply, fault));
    json_t *items = json_object_get(*reply, "items");

    for (json_t *next; (next = json_object_get(*reply, "next"));) {
        AUTO(json_decref) json_t *page = NULL;
        const size_t before = json_array_size(items);

        json_object_set(request, "from", next);
        json_object_del(*reply, "next");
        TRY(ask_once(mount, request, &page, fault));
        if (json_array_extend(items, json_object_get(page, "items")) || before > ITEMS_MAX ||
            (json_object_set(*reply, "next", json_object_get(page, "next")) == 0 &&
             json_array_size(items) == before))
            return FAIL(fault, FAULT_OTHER,
                        "the policy service's list does not end; check the server");
    }
    return 0;
}
