/*
 * The local socket on which a mount's daemon takes requests. Its abstract name comes from the
 * mount's device number, so finding it needs no environment. A connection carries one request, and
 * one JSON object back. Each side checks the other's uid.
 */
#pragma once

#include "client-module/daemon/mount_table.h"
#include "common/buffer.h"
#include "common/json.h"

#include <stdatomic.h>

#define CONTROL_STATUS "status"
#define CONTROL_METRICS "metrics"      /* the reply has "text" */
#define CONTROL_SHARE "share"          /* how the mount reaches and opens its volume */
#define CONTROL_SYNC "sync"            /* the reply has "errno", which is zero for success */
#define CONTROL_POLICY "policy "       /* followed by a request for the policy service */
#define CONTROL_TASK "task "           /* followed by a JSON object; any number of replies */
#define CONTROL_CONFLICTS "conflicts " /* and CONTROL_CLEAR, or how many of the "items" to skip */
#define CONTROL_CLEAR "clear"
#define CONTROL_LOCK "lock"      /* these two reply with "errno", or with "fault" and "exit" */
#define CONTROL_UNLOCK "unlock"  /* the next message is the credential */
#define CONTROL_AFRESH " afresh" /* after that: it replaces the key of a mount that is unlocked */

enum {
    CONTROL_REQUEST_BYTES_MAX = 32 * 1024
};

/* The daemon's side. */

struct control_handlers {
    json_t *(*status)(void *context); /* these three must not block */
    json_t *(*metrics)(void *context);
    json_t *(*share)(void *context);
    int (*sync)(void *context);
    json_t *(*policy)(void *context, struct span request);    /* may be NULL */
    json_t *(*conflicts)(void *context, struct span request); /* likewise */
    /* May be NULL. Answers on the connection itself, and returns soon once *closing is set. */
    void (*task)(void *context, struct span request, int connection, const atomic_bool *closing);
    /* Both may be NULL. unlock receives its credential from the connection. */
    int (*lock)(void *context, struct fault *fault);
    int (*unlock)(void *context, int connection, bool afresh, struct fault *fault);
    bool (*is_attached)(void *context); /* if not, the device number may be another mount's now */
    void *context;
};

struct control;

/* Answers on threads of its own. */
MUST_CHECK int control_new(dev_t device, struct control_handlers handlers, struct control **out);
/* Waits for the requests in progress. */
void control_free(struct control *control);
DEFINE_AUTO(struct control, control_free)

/* Receives one message, of which what does not fit is lost. Returns its size. */
MUST_CHECK ssize_t control_read(int connection, int timeout_ms, void *buffer, size_t capacity);

/* The caller's side. */

enum {
    CONTROL_PATIENCE_MS = 3000 /* for a request that does not wait on the network */
};

/* Returns the connection, for the caller to close. -ESRCH if the mount has no daemon. */
MUST_CHECK int control_send(const struct mount_entry *mount, const char *request);
/* The daemon at the other end, or zero if this PID namespace cannot see it. */
pid_t control_peer(int connection);
/* -ETIMEDOUT leaves the connection usable. -ESRCH if the daemon has gone. */
MUST_CHECK int control_receive(int connection, int timeout_ms, json_t **reply);

/* A whole request, with a fault for a daemon that is dead or silent. */
MUST_CHECK int control_ask(const struct mount_entry *mount, const char *request, int timeout_ms,
                           json_t **reply, struct fault *fault);
MUST_CHECK int control_status(const struct mount_entry *mount, json_t **reply, struct fault *fault);
