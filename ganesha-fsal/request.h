/* The COMPOUND that the current thread executes, as the hook reports it. */
#pragma once

#include "ganesha-fsal/guard/guard.h"
#include "ganesha-fsal/hook/request.h"
#include "ganesha-fsal/journal/numbers.h"
#include "ganesha-fsal/members.h"

struct batch;
struct inquiry;
struct transaction;

/* What lease/holders.c is still to answer. */
struct last_report {
    bool is_made;
    bool listens;
    uint64_t token;
};

/* What FSAL_RTP keeps between the operations of one COMPOUND. */
struct request {
    const char *principal;           /* the caller's, or that of the user whom they act as */
    struct members *volume;          /* the one entered last, or NULL */
    struct membership membership;    /* there; before that, a member's */
    bool has_crossed;                /* from one volume into another */
    struct lock_set snapshot;        /* held from a header's GETXATTR to the last READ after it */
    struct guard_subject subject;    /* from the snapshot's header */
    struct inquiry *inquiry;         /* set while a question is passed through MDCACHE */
    bool mode_overruled;             /* a role or a rule has let an operation past MDCACHE */
    struct handle *unsynced;         /* a reference, or NULL */
    struct transaction *transaction; /* NULL until something is staged */
    struct number_claim claim;       /* for that */
    struct batch *batch;             /* in place of a transaction */
    struct last_report report;
    int64_t began_ns;
    struct hook_request *hooked;
    struct gsh_export *export; /* a reference */
    struct fsal_export *own_export;
};

/* Finds the hook in the process. False if it is missing or of another version. */
bool request_find_hook(void);
void request_restrict_export(uint16_t export_id);
/* False for a system account, and for a uid that is nobody's. */
bool request_name_uid(uid_t uid, char principal[256]);

/* For the metrics. */
void request_note_refusal(enum hook_refusal refusal);
void request_note_read_only(void);
void request_note_no_descriptor(void);

/* -EACCES for a client that does not use rt-privacy. Ganesha's own calls pass. */
MUST_CHECK int request_admit(void);
/* -EACCES for everything but rt-privacy. The result lives until the COMPOUND ends. */
MUST_CHECK int request_current(struct request **out);
/* Before a handle in a volume becomes current. -EACCES unless the caller belongs to that. */
MUST_CHECK int request_enter(struct members *volume);
/* Whether all that is left of the COMPOUND closes files and gives up locks. */
bool request_only_lets_go(void);
/* -EROFS if the export is read-only for this client. Ganesha does not ask this for xattrs. */
MUST_CHECK int request_may_write(void);
/* The same, whether or not the volume is read-only. */
MUST_CHECK int request_may_write_export(void);
/* The principal that the caller's own slots have. */
const char *request_member(const struct request *request);
/*
 * -EAGAIN if the members have changed since the request entered, and -EXDEV if it has been in two
 * volumes. Call it with an epoch pass, for which a change of the record waits.
 */
MUST_CHECK int request_confirm_role(void);
/* For an xattr that was changed outside a transaction. */
void request_sync_before_reply(struct handle *object);

const nfs_argop4 *request_operation(const struct request *request);
/* Whether the next operation that reaches the FSAL is a READ, unless the COMPOUND fails first. */
bool request_read_follows(const struct request *request);
