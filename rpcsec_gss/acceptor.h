/*
 * The server's end of rt-privacy, apart from any transport. Thread-safe. The service key comes from
 * the GSS library's default keytab.
 */
#pragma once

#include "rpcsec_gss/context.h"

enum {
    /* Beyond either limit, a new context displaces the one that was used longest ago. */
    ACCEPTOR_CONTEXTS_MAX = 8192,
    ACCEPTOR_CONTEXTS_PER_PRINCIPAL = 512,
};

#define ACCEPTOR_NO_LOGIN INT64_MAX

/* How the server keeps its own record of each context. None may call the acceptor. */
struct acceptor_host {
    /* NULL refuses the principal. Otherwise the record now owns the GSS context. */
    void *(*admit)(const char *principal, gss_ctx_id_t gss);
    /* The acceptor has finished with the GSS context. */
    void (*release)(void *record);
    /*
     * Gives the time of the earliest login that the principal may use, or ACCEPTOR_NO_LOGIN. Asked
     * after admit, and before each call is executed. Contexts from earlier logins end. May be NULL.
     */
    int64_t (*first_login)(const char *principal);
};

/*
 * Has the process remember the tickets that it has seen in memory, since Kerberos refuses them all
 * while it cannot write its file. Call it before there are threads. KRB5RCACHENAME overrides it.
 */
MUST_CHECK int acceptor_keep_replay_cache_in_memory(void);

struct acceptor;

MUST_CHECK int acceptor_new(const struct acceptor_host *host, struct acceptor **out);
/* No exchange may be left. */
void acceptor_free(struct acceptor *acceptor);

enum verdict {
    VERDICT_EXECUTE, /* the call is authentic and new; reply with exchange_seal */
    VERDICT_ANSWER,  /* a control message; reply with the results as they are */
    VERDICT_DENY,    /* reply AUTH_ERROR with the denial */
    VERDICT_DROP,    /* a replay, or too old; send nothing */
};

/* One call and its reply. Starts zeroed. */
struct exchange {
    enum denial denial;
    struct mic verifier; /* of an accepted reply; empty means AUTH_NONE */
    struct bytes results;
    struct body arguments;
    const char *principal;
    void *record; /* from admit */
    struct peer *peer;
};

/* Whether a credential asks for this service. */
bool acceptor_handles(const struct authenticator *credential);

/* Takes a whole call, without record marks, and decrypts it in place. The exchange borrows it. */
enum verdict acceptor_judge(struct acceptor *acceptor, struct span call, struct exchange *out);

/* Sets the results. If the call allowed chunks, the caller sends the padded payloads after them. */
MUST_CHECK int exchange_seal(struct exchange *exchange, struct span xdr,
                             const struct rpc_payload *payloads, size_t payload_count);
/* Needed after every verdict. */
void exchange_clear(struct exchange *exchange);
