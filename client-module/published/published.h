/*
 * A volume's published ledger, as one process follows it (docs/reference/ledger.md). Thread-safe.
 * Those that take a fault block on the network.
 */
#pragma once

#include "client-module/ledger/ledger.h"
#include "client-module/published/remote.h"

#define PUBLISHED_REMEDY                                                                           \
    "if the volume was restored on purpose, have an admin run 'rtnfs ledger accept'"

struct published;

/*
 * Does no I/O but to open its cache. What it is given must outlive it. With no ledger it holds the
 * server to what it has read itself, and publishes no entries.
 */
MUST_CHECK int published_new(struct remote remote, const struct keyring *keyring,
                             struct ledger *ledger, struct published **out);
void published_free(struct published *published);
DEFINE_AUTO(struct published, published_free)

struct ledger *published_ledger(const struct published *published);
/* The id under which it publishes, once it has been read. */
uint64_t published_machine_id(const struct published *published);

enum published_depth {
    PUBLISHED_INDEX,
    PUBLISHED_WHOLE,   /* from now on; published_recall needs that */
    PUBLISHED_UNCACHED /* that, and it has the server send every segment */
};

/*
 * Takes up the server's latest edition, and any era that it has started. FAULT_INTEGRITY if that is
 * refused, and then published_refusal says so until one is not.
 */
MUST_CHECK int published_read(struct published *published, enum published_depth depth,
                              struct fault *fault);
/* Puts a failed call into words, unless the fault is filled. `doing` is "read" or "update". */
MUST_CHECK int published_explain(int result, const char *doing, struct fault *fault);
/* published_read, at less cost if nothing has changed. */
MUST_CHECK int published_poll(struct published *published, struct fault *fault);

/*
 * For a record that the ledger has refused, before any key is at hand: enters an era that excuses
 * it, if there is one. Fails only with -ETIMEDOUT.
 */
int published_look_for_era(struct remote remote, struct ledger *ledger);

struct refusal {
    enum verdict verdict; /* sound, damaged, a rollback or a fork */
    struct fault fault;
};

struct refusal published_refusal(struct published *published);
bool published_is_refused(const struct published *published);
/* A reference to the latest edition that was not refused. */
struct edition *published_edition(struct published *published);
/* Whole, and ever. */
bool published_was_read(struct published *published);
struct ledger_head published_head(struct published *published);
/* Rises when an admin's acceptance of a restore has made the ledger give its states up. */
uint64_t published_restore_start(const struct published *published);

/* That of the latest edition. Never blocks. */
uint64_t published_position(const struct published *published);
/* Gives generation zero if nothing is published of the object. -EIO if the cache fails. */
MUST_CHECK int published_peek(struct published *published, const uint8_t id[OBJECT_ID_BYTES],
                              struct published_entry *out);
/* That, but it first fetches again what the cache has lost, and so may block. */
MUST_CHECK int published_recall(struct published *published, const uint8_t id[OBJECT_ID_BYTES],
                                struct published_entry *out);
/*
 * Whether the published ledger has come from the head. It reads again, and so blocks, before it
 * gives VERDICT_LEDGER_BEHIND or VERDICT_LEDGER_FORKED; or VERDICT_UNCHECKED if that is refused.
 */
MUST_CHECK int published_check_head(struct published *published, struct ledger_head head);

/*
 * Gives the whole edition that a snapshot has, by the name of its root. It shares what it can with
 * the latest and with `like`, which may be NULL. VERDICT_DAMAGED unless it is authentic.
 */
MUST_CHECK int published_read_snapshot(struct published *published, const char *root,
                                       const struct edition *like, struct edition **out);

/* Whether a restore has let someone in again whom this machine, or another, knows to be removed. */
bool published_bars_writes(const struct published *published);
/* Whether that is for keys which only KEY_REPLACE_ALL replaces. */
bool published_needs_renewal(struct published *published);
/* Says who that is, and what to do. Does nothing unless writes are barred. */
void published_explain_bar(struct published *published, struct fault *fault);
