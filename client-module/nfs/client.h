/* A connection to an NFSv4.2 server, with its session. Thread-safe. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"
#include "common/metrics.h"

enum nfs_security {
    NFS_SEC_KRB5RT,
    NFS_SEC_KRB5P,
    NFS_SEC_SYS,
};

struct nfs_settings {
    const char *host;
    uint16_t port;
    enum nfs_security security;
    const struct profile *profile; /* rpcsec_gss/profile.h; NULL for the ticket from kinit */
    unsigned connections;          /* nconnect; 0 for as many as the path has room for */
    uint64_t bytes_per_s;          /* bwlimit, for each direction; 0 for none */
    bool soft;                     /* never wait for ever, even when patient */
    int64_t timeout_ns;            /* how long a call that may give up bears silence; 0 for 25 s */
    /* If not NULL, it connects in the background, and without a ticket is this principal's. */
    const char *unconnected_as;
};

struct nfs_client;

/*
 * Blocks, for a bounded time. Never falls back on another security service. The settings are
 * copied, but the profile must outlive the client.
 */
MUST_CHECK int nfs_client_new(const struct nfs_settings *settings, struct nfs_client **out,
                              struct fault *fault);
/* Ends the session. No call may be in progress. */
void nfs_client_free(struct nfs_client *client);
DEFINE_AUTO(struct nfs_client, nfs_client_free)

/* As "name@REALM". Empty with NFS_SEC_SYS. */
const char *nfs_client_principal(const struct nfs_client *client);
/* Where it finds its ticket from kinit. Empty if it uses none. */
const char *nfs_client_ticket_cache(const struct nfs_client *client);

/*
 * A new client gives up on a lost server after its time-out, for good, with -ETIMEDOUT. A patient
 * one reconnects for ever, and unless it is soft its calls wait for that. Turning patience off
 * also releases calls that are waiting, within ten seconds if the server is silent.
 */
void nfs_client_set_patient(struct nfs_client *client, bool patient);

/* Gives up at once, if calls have waited this long with no sign of the server. */
void nfs_client_give_up_if_silent(struct nfs_client *client, int64_t silent_ns);

/* Whether there has been no sign of the server for five seconds, though there should have been. */
bool nfs_client_is_away(struct nfs_client *client);
/* For one that connects in the background: waits for its first attempt, but not for long. */
MUST_CHECK int nfs_client_await_connection(struct nfs_client *client, struct fault *fault);

/* Keeps one more connection, and two slots, for NFS_CALL_URGENT. It is made in the background. */
void nfs_client_add_urgent_link(struct nfs_client *client);
/* Differs from before the server can let others change anything after a restart. Takes no lock. */
uint64_t nfs_client_epoch(const struct nfs_client *client);

enum nfs_direction {
    NFS_DOWN,
    NFS_UP,
    NFS_DIRECTIONS,
};

/* What suits the path to the server now. */
struct nfs_pace {
    size_t request_bytes; /* at most, in one call; a power of two, from 32 KiB */
    size_t stream_bytes;  /* for one stream to have asked for at once */
    size_t mount_bytes;   /* and for all of them */
};

/* Takes no lock. */
struct nfs_pace nfs_client_pace(const struct nfs_client *client, enum nfs_direction direction);

struct nfs_status {
    bool connected;
    bool in_trouble;    /* last_fault has not been put right */
    int64_t silent_ns;  /* for which calls have waited with no sign of the server */
    int64_t fastest_ns; /* the shortest round trip so far, or 0 */
    uint64_t calls;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t reconnects;
    uint64_t bytes_per_s;    /* bwlimit, or 0 */
    unsigned connections;    /* that carry data */
    int64_t ticket_expiry;   /* seconds since 1970, or 0 */
    struct fault last_fault; /* of the connection; FAULT_NONE if it never had one */
};

/* Never waits for the network. */
void nfs_client_status(struct nfs_client *client, struct nfs_status *out);
/* From sending each call to its reply, or its loss. It lasts as long as the client. */
const struct histogram *nfs_client_round_trips(const struct nfs_client *client);
