/*
 * The leases that a mount holds (docs/reference/leases.md). The volume's lock guards them all, and
 * nothing here blocks.
 */
#pragma once

#include "client-module/nfs/call.h"
#include "common/loop_thread.h"
#include "format/lease.h"

enum {
    GIVEN_UP_PLACES = 4096,
    LEASES_MAX = 60000, /* leaves the server room for what two batches make */
};

struct object;
struct volume;

/* One object's. It counts only under the present token, and as a write lease only in its burst. */
struct lease {
    uint8_t rights;
    uint64_t token;
    uint64_t number;
    uint64_t burst;
};

struct lease_list {
    struct lease_name *items;
    size_t count, capacity;
};

struct leases {
    uint64_t token;           /* zero while the mount has none */
    int64_t trusted_until_ns; /* by clock_boot_ns */
    uint64_t client_epoch;    /* a new one means that the server may have restarted */
    int64_t used_ns;
    size_t count;
    uint64_t burst; /* differs for each time of writing, and is zero between them */
    uint64_t bursts;
    bool is_writer; /* as the server has it */

    /* By a hash of the id, the last grant that was given up. Its reply may still be on its way. */
    uint64_t given_up[GIVEN_UP_PLACES];
    struct lease_list unsettled; /* given up, but changes or opens still rest on them */
    struct lease_list returns;   /* to be given back */
    bool are_returns_awaited;

    /* The rest is for reports.c. */
    bool is_on; /* constant once programs use the volume */
    uint64_t heard;
    bool must_rejoin;
    int64_t join_not_before_ns;
    bool must_stop;
    bool wants_to_write;
    bool is_asleep; /* the listener, for lack of use */
    pthread_cond_t joined;
    struct loop_thread listener, steward;
};

/* These need the volume's lock held. */

/* Whether the object has a lease with these rights that can be relied on now. Counts as a use. */
bool lease_allows(struct object *object, uint8_t rights);
/* Whether it has one that is, or will be once the term is renewed. */
bool lease_is_held(const struct object *object, uint8_t rights);
/* Stops relying on the object's lease, and has it given back. */
void lease_give_up(struct object *object);
void leases_note_recall(struct volume *volume, const struct lease_name *name);
/* A name that finds no memory is left for the server to time out. */
void lease_list_add(struct lease_list *list, const struct lease_name *name);

/* The rest take it themselves. */

enum lease_wish {
    WISH_READ,
    WISH_WRITE,
    WISH_READ_AHEAD,
    WISH_WRITE_AHEAD,
};

/* A request for a header, and with it for a lease. */
struct lease_request {
    const char *key;
    uint64_t burst;
    struct lease_grant grant;
};

/* Asks for no lease if the object, which may be NULL, has that already. */
struct lease_request lease_request_of(struct volume *volume, const struct object *object,
                                      enum lease_wish wish);
/* Takes the grant off the key's value. VERDICT_NOT_AT_HAND if no header follows. */
MUST_CHECK int lease_request_read(struct lease_request *request, struct span *value);
/* After the header that came with it has been accepted. */
void lease_accept(struct object *object, const struct lease_request *request);
void lease_drop(struct object *object);
