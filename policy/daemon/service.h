/* The state of rtnfs-policyd, which serves on one thread and runs in its own folder. */
#pragma once

#include "common/admissions.h"
#include "policy/daemon/audit.h"
#include "policy/daemon/notices.h"
#include "policy/daemon/rules_file.h"

struct policy_service {
    struct database *database;
    struct audit audit;
    struct notices notices;
};

/* One request of a user's. Its handler adds to the reply, or fills the fault. */
struct call {
    struct policy_service *service;
    const char *caller; /* whom they act as in the file's volume, if the request names a file */
    const char *login;  /* their own principal; NULL for the guard's calls */
    const uint8_t *volume_id;     /* NULL unless the request names one */
    struct admissions admissions; /* that volume's */
    const char *operation;
    json_t *request;
    json_t *reply;
    int64_t now;
    bool revoking; /* so it may name removed users */
    struct fault *fault;
};

/* Replies are cut into pages once they pass this size. */
enum {
    PAGE_BYTES = 64 * 1024
};

/* Seconds since 1970. */
int64_t service_now(void);

/* Returns the reply, which is a new reference, or NULL if memory ran out. */
json_t *service_execute(struct policy_service *service, const char *caller, struct span request);

/* Fails for a request that no rtnfs command would send. */
MUST_CHECK int call_malformed(const struct call *call);
/* Writes the request to the audit log. It is the last step before a change is committed. */
MUST_CHECK int call_record(const struct call *call);
/* Takes the item and appends it to the reply's "items". Returns 1 once the page is full. */
MUST_CHECK int call_add_item(const struct call *call, json_t *item, size_t *page_bytes);
