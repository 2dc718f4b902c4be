/* What the policy service and its two kinds of client agree on (docs/reference/policy.md). */
#pragma once

#include "format/layout.h"

/* For users: one ONC RPC procedure, which takes and gives a JSON object in an XDR string. */
#define POLICY_SERVICE_NAME "rtnfs-policy"
enum {
    POLICY_PROGRAM = 0x2052544e,
    POLICY_VERSION = 1,
    POLICY_PROCEDURE = 1,
    POLICY_REQUEST_BYTES_MAX = 32 * 1024,
    POLICY_REPLY_BYTES_MAX = 112 * 1024,
};

enum {
    FILE_RANGES_MAX = 250000, /* rules and the gaps between them, so at least half are rules */
    USER_RANGES_MAX = 2000000,
    ACL_ENTRIES_MAX = 64,
    USER_GROUPS_MAX = 1000,
    GROUP_MEMBERS_MAX = 10000,
    GROUP_NAME_BYTES_MAX = 64,
    AUDIT_LINES_PER_USER_DEFAULT = 250000,
};

#define POLICY_TIME_MAX INT64_C(253402300799) /* the end of the year 9999 */

/* For the guard, below the service's folder. */
#define POLICY_MEMBERS "members"
#define POLICY_STATE "state"
#define POLICY_MARKS POLICY_STATE "/guarded"
#define POLICY_QUERIES POLICY_STATE "/queries"
#define POLICY_NOTICES POLICY_STATE "/notices"

enum query {
    QUERY_RIGHTS = 1,
    QUERY_DENIED,
    QUERY_NOTE_REMOVAL,
    QUERY_LIST_REMOVALS,
    QUERY_END,
    QUERY_SPARE,
    QUERY_INHERIT,
    QUERY_NOTE_ADOPTION,
    QUERY_NOTE_FILE,
    QUERY_TAKE_GROUPS,
};

enum {
    QUERY_TOKEN_BYTES_MAX = 256,
    QUERY_REMOVALS_MAX = 256,
    QUERY_REPLY_BYTES_MAX = 64 + 9 * FILE_RANGES_MAX,
};
