/*
 * What `rtnfs server` asks of a running FSAL_RTP, over its control socket
 * (docs/reference/quotas.md#the-control-socket). A request is one message. Its answer is one for
 * each volume that it lists, and then a result.
 */
#pragma once

#include "format/charge.h"
#include "format/snapshot.h"

#include <sys/types.h>

/* In the log's folder. */
#define MANAGE_SOCKET_NAME "control"

/* Where new objects are made, in the export's root. */
#define TEMP_DIR_NAME "rtnfs.new"
/* In there, a volume that is out of everybody's reach, and whose files are still to be deleted. */
#define REMOVED_PREFIX "removed-"
/* In there too, a mount's note (lease/writers.h). Its volume's id follows, in hexadecimal. */
#define WRITER_PREFIX "writer-"

enum {
    MANAGE_MESSAGE_BYTES_MAX = 4 + SNAPSHOT_VALUE_BYTES_MAX
};

typedef char removed_name[sizeof REMOVED_PREFIX + (size_t)2 * DIGEST_BYTES];

MUST_CHECK int removed_name_of(const char *volume, removed_name out);
bool removed_name_is(const char *name);

enum manage_kind {
    MANAGE_LIST_KNOWN, /* waits for no count, and has the missing ones made afterwards */
    MANAGE_LIST,
    MANAGE_RECOUNT,
    MANAGE_QUOTA,     /* takes up what the volume's xattr says */
    MANAGE_DETACH,    /* moves the volume to its removed_name */
    MANAGE_HISTORY,   /* is answered with the value of KEY_HISTORY */
    MANAGE_SNAPSHOTS, /* likewise for KEY_SNAPSHOTS, with the number as its argument */
    MANAGE_DELETE,    /* these three have a snapshot's name */
    MANAGE_ROLL_BACK,
    MANAGE_ROLL_BACK_DISCARDING,
    MANAGE_SCHEDULE, /* has its text */
    MANAGE_RESET,
    MANAGE_KINDS
};

struct manage_request {
    enum manage_kind kind;
    char volume[256]; /* empty for a list */
    char argument[256];
};

void manage_request_encode(struct writer *out, const struct manage_request *request);
MUST_CHECK int manage_request_decode(struct span message, struct manage_request *out);

struct volume_usage {
    char name[256];
    uint8_t id[VOLUME_ID_BYTES]; /* zero if its record is damaged */
    uid_t owner;
    int64_t quota;
    bool has_own_quota;
    bool is_counted; /* otherwise the rest is zero */
    struct charge used;
    int64_t nameless_bytes;
    int64_t snapshot_bytes;
};

void manage_volume_encode(struct writer *out, const struct volume_usage *volume);
/* Any value follows. */
void manage_result_encode(struct writer *out, int result);
/* Returns 1 with a volume, or else the request's result and value. -ENOTCONN while it starts. */
MUST_CHECK int manage_answer_decode(struct span message, struct volume_usage *out,
                                    struct span *value);
