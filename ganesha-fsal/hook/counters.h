/* What the server counts for its metrics (docs/reference/metrics.md). Thread-safe. */
#pragma once

#include <stdint.h>

enum counter {
    COUNTER_CONNECTIONS_OPENED,
    COUNTER_CONNECTIONS_CLOSED,
    COUNTER_CONNECTIONS_DROPPED,
    COUNTER_CONTEXTS_OPENED,
    COUNTER_CONTEXTS_CLOSED,
    COUNTER_BYTES_RECEIVED,
    COUNTER_BYTES_SENT,
    COUNTER_AUTHENTICATIONS_FAILED,
    COUNTER_NO_DESCRIPTOR,
    COUNTER_KINDS
};

struct svc_req;

void counters_add(enum counter counter, uint64_t amount);
/* A connection has come. The first also opens the socket that offers the metrics. */
void counters_note_connection(void);
/* For every reply, before service_seal. */
void counters_note_reply(struct svc_req *req);

uint64_t counters_get(enum counter counter);

/* Members of struct hook. */
void counters_note_read_only(void);
void counters_note_no_descriptor(void);
