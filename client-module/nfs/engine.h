/*
 * The inside of a client.
 *
 * A call waits in the queue until there is a connection, a session, a slot, and room for its data
 * (flow.h). Its sender transmits it if that is so at once, and otherwise the dispatcher thread
 * does. When the reply arrives, the call's waiter takes it, or else a worker does, so no slot
 * depends on a caller coming back. The state manager mends connections and the session.
 *
 * Callers wait for the network in nfs_call_wait, and for a file's call_mutex in lock.c.
 *
 * Lock order: a file's call_mutex, nfs_state.recovery, nfs_state.lock, nfs_client.lock.
 */
#pragma once

#include "client-module/nfs/compound.h"
#include "client-module/nfs/state.h"
#include "common/clock.h"

/* How long a call that may give up bears silence, unless the settings say otherwise. */
#define NFS_TIMEOUT_NS (25 * NS_PER_S)

enum {
    NFS_SLOTS_MAX = 64,
    NFS_URGENT_SLOTS = 2,
    NFS_LINKS_MAX = 16,
    NFS_URGENT_LINK = NFS_LINKS_MAX, /* its index */
    NFS_DETACHED_MAX = 256,
};

/* One connection. */
struct nfs_link {
    struct rpc_client *rpc;
    unsigned users; /* calls in flight on it */
    size_t bytes;   /* their data */
    bool broken;
    struct nfs_link *next; /* among the retired */
};

enum nfs_slot_state {
    SLOT_FREE,
    SLOT_BUSY,
    SLOT_SPOILED, /* we do not know the server's sequence id, so only a new session frees it */
};

struct nfs_slot {
    enum nfs_slot_state state;
    uint32_t sequenceid; /* the last one that the server took */
};

enum nfs_session_phase {
    SESSION_NONE,
    SESSION_RECOVERING, /* only the state manager's calls pass */
    SESSION_READY,
};

/* How the server knows this client. Only the state manager uses it. */
struct nfs_identity {
    char owner[64];
    uint64_t incarnation;
    uint64_t clientid;
    uint32_t sequenceid; /* for the next CREATE_SESSION */
    bool has_session;
};

struct nfs_client {
    struct rpc_settings settings;
    struct pool *workers;
    struct pool *senders; /* of large writes, while there are several links */
    pthread_t dispatcher, manager;
    bool has_dispatcher, has_manager;
    bool soft;
    struct nfs_identity identity;
    struct nfs_state state;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t wake_dispatcher;
    pthread_cond_t wake_manager;
    pthread_cond_t drained; /* the last detached call has finished */
    bool stopping;
    bool patient;
    bool giving_up; /* calls fail at once, and nothing is mended */
    int64_t timeout_ns;
    bool dispatching_ordered;
    bool renewal_wanted; /* at once */
    bool in_trouble;     /* the last fault has not been put right */
    bool state_revoked;  /* so the next session needs a new client id */

    /* NULL where there is none. Only the state manager writes them, or threads that it awaits. */
    struct nfs_link *links[NFS_LINKS_MAX + 1];
    unsigned link_count; /* that must be there. Any after them come and go with the need */
    bool may_add_links;
    _Atomic bool has_urgent_link; /* or is to have */
    struct nfs_link *retired;
    unsigned next_link;
    struct flow flow;
    enum demand_kind served[NFS_DIRECTIONS]; /* with the last paced call */

    enum nfs_session_phase phase;
    _Atomic uint64_t epoch; /* counts client ids; a stateid is good in one epoch */
    nfs4_sessionid sessionid;
    struct nfs_slot slots[NFS_SLOTS_MAX];
    struct nfs_call_limits limits; /* these two change only with no call in flight */
    unsigned slot_count;
    unsigned slot_target; /* how many the server would like us to use */

    struct nfs_call *queue; /* by serial */
    struct nfs_call *in_flight;
    uint64_t next_serial;
    unsigned detached;

    int64_t renewal_interval_ns;
    int64_t renewed_ns;
    int64_t heard_ns;       /* when the server last took a sequence id */
    int64_t served_ns;      /* the same, leaving out the state manager's calls */
    int64_t moved_ns;       /* when bytes of a call or its reply were last seen to move */
    int64_t answered_ns;    /* when the latest call that has had a reply was sent */
    int64_t quiet_since_ns; /* from when calls have been in flight with no sign of life */

    struct nfs_status totals; /* its bytes are those of links that have been freed */
    struct histogram round_trips;
    int64_t fault_ns;
};

/* dispatch.c. All but the first two need the lock. */

void *dispatcher_run(void *argument);
/* Takes the call, which nobody will wait for, unless there are too many such. */
bool dispatch_detached(struct nfs_call *call);
void dispatch_enqueue(struct nfs_call *call);
bool client_has_link(const struct nfs_client *client);
bool client_is_connected(const struct nfs_client *client);
bool client_is_away(const struct nfs_client *client);
unsigned client_count_slots(const struct nfs_client *client, enum nfs_slot_state state);
/* Fails every call that has waited too long. Breaks the connections of those in flight. */
void dispatch_expire(struct nfs_client *client);
/* The same for those whose own thread cannot look: it waits for the GSS window or the socket. */
void dispatch_expire_senders(struct nfs_client *client);

/* pacing.c. All need the lock. */

/* The paced calls whose turn it is. */
struct pacing_leaders {
    const struct nfs_call *calls[NFS_DIRECTIONS];
};

void pacing_weigh(struct nfs_call *call);
/* It has them pay towards bwlimit, and all that are not paced. */
struct pacing_leaders pacing_leaders(struct nfs_client *client, int64_t now_ns);
/* If calls wait for nothing but bwlimit, this much time does not count towards their deadlines. */
void pacing_excuse(struct nfs_client *client, int64_t elapsed_ns);
/* When a call in the queue may be sent, or INT64_MAX if it must wait for others. */
int64_t pacing_due_ns(const struct nfs_call *call, const struct pacing_leaders *leaders);
/* The first gives it a link, of which there must be one, and the last takes that back. */
void pacing_send(struct nfs_call *call);
void pacing_answer(struct nfs_call *call, size_t wire_bytes);
void pacing_land(struct nfs_call *call);

/* reply.c. All but the first need the lock. */

/* Decodes the reply, then finishes the call or queues it again. */
void call_take_reply(struct nfs_call *call);
/* Takes a call out of flight, after a failure to send or receive. */
void call_fail(struct nfs_call *call, int error);
/* The call is in no list. A detached one is freed. */
void call_finish(struct nfs_call *call, int error);
void call_release_slot(struct nfs_call *call);

/* session.c. For the state manager, with no call in flight and without the lock. */

MUST_CHECK int session_establish(struct nfs_client *client, struct fault *fault);
void session_end(struct nfs_client *client);

/* state_manager.c. All but the last are called without the lock. */

/* Makes the connections that are missing, then the session if it is missing. */
MUST_CHECK int state_manager_mend(struct nfs_client *client, struct fault *fault);
void *state_manager_run(void *argument);
void state_manager_free_links(struct nfs_client *client);
/* Keeps the fault for nfs_client_status, and logs it unless it is known. */
void client_note_fault(struct nfs_client *client, const struct fault *fault);
