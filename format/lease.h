/* What a mount and FSAL_RTP tell each other about leases (docs/reference/leases.md). */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

/* For GETXATTR, in place of KEY_HEADER. Those for fetching ahead never wait for a recall. */
#define KEY_LEASE_READ "rtnfs.lease.read"
#define KEY_LEASE_WRITE "rtnfs.lease.write"
#define KEY_AHEAD_READ "rtnfs.ahead.read"
#define KEY_AHEAD_WRITE "rtnfs.ahead.write"

#define KEY_REPORT "rtnfs.report"
#define KEY_RECALLS "rtnfs.recalls"
#define KEY_RECALL "rtnfs.recall"

enum {
    LEASE_TERM_MS_MAX = 5000,
    LEASE_LISTEN_MS = 1000, /* the longest that a listening call is held */
    LEASE_NAMES_MAX = 320,  /* in one message */
    LEASE_MESSAGE_BYTES_MAX = 32 + LEASE_NAMES_MAX * (OBJECT_ID_BYTES + 8),
};

enum lease_right {
    LEASE_HELD = 1,     /* nobody else changes the object */
    LEASE_WRITE = 2,    /* nor sees it */
    LEASE_MAY_READ = 4, /* its mode lets the holder open it to read */
};

struct lease_grant {
    uint8_t rights; /* zero for none */
    uint64_t token; /* stands for all of the holder's leases since it last joined */
    uint64_t number;
};

/* The header follows the grant, and is empty if only a recall could have brought it. */
void lease_grant_encode(struct writer *out, const struct lease_grant *grant);
MUST_CHECK int lease_grant_decode(struct reader *in, struct lease_grant *out);

/* One grant. Giving it back does nothing if the object has had a later one. */
struct lease_name {
    uint8_t id[OBJECT_ID_BYTES];
    uint64_t number;
};

struct lease_names {
    uint16_t count;
    struct lease_name items[LEASE_NAMES_MAX];
};

enum lease_report_kind {
    REPORT_RENEW,
    REPORT_LISTEN, /* renews too, once there is a recall or LEASE_LISTEN_MS have passed */
    REPORT_JOIN,   /* gives everything back, and gets a new token */
    REPORT_START_WRITING,
    REPORT_STOP_WRITING, /* makes read leases of the write leases */
    REPORT_LEAVE,
};

/* The value of KEY_REPORT. */
struct lease_report {
    uint8_t kind;
    uint64_t mount_id;
    uint64_t token;
    uint64_t heard; /* the serial of the last recall that has arrived */
    struct lease_names returned;
};

void lease_report_encode(struct writer *out, const struct lease_report *report);
MUST_CHECK int lease_report_decode(struct span value, struct lease_report *out);

enum lease_state {
    HOLDER_IS_WRITER = 1,    /* it can be granted write leases */
    HOLDER_MUST_STOP = 2,    /* writing */
    HOLDER_MUST_REJOIN = 4,  /* every lease is recalled, or was lost */
    HOLDER_WAS_NOT_HELD = 8, /* too many listen already, so it should pause before it does again */
};

/* The value of KEY_RECALLS, which answers the report before it. */
struct lease_recalls {
    uint64_t token;
    uint8_t state;
    uint16_t term_ms; /* from when the report was sent; zero while there are more recalls to hear */
    uint64_t serial;  /* of the last of these */
    struct lease_names recalled;
};

void lease_recalls_encode(struct writer *out, const struct lease_recalls *recalls);
MUST_CHECK int lease_recalls_decode(struct span value, struct lease_recalls *out);
