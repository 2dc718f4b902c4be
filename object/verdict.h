/*
 * What the core makes of stored bytes. Each of its functions returns one of these, or else a
 * negative errno for a failure of this machine, which says nothing about the bytes.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

enum verdict {
    VERDICT_SOUND = 0,

    /* The parsers and ciphers below the core give these three as errnos. */
    VERDICT_DAMAGED = -EBADMSG, /* no key holder wrote it */
    VERDICT_NEWER_FORMAT = -EPROTONOSUPPORT,
    VERDICT_SEALED = -EKEYREJECTED, /* to other people, which is no damage */

    /* The rest lie beyond every errno, so that no failed call can pass for one. */
    VERDICT_MISPLACED = -5000, /* authentic, but not the object that belongs there */
    VERDICT_LATER_EPOCH,       /* under a key that the record does not have: one of them is wrong */
    VERDICT_RETIRED_EPOCH,     /* under a key that someone who was removed still has */
    VERDICT_SEAL_LOST,         /* authentic, but someone other than its owner has changed a seal */
    VERDICT_UNCHECKED,         /* authentic, but the published ledger that would judge it is not */
    VERDICT_LEDGER_BEHIND,     /* written after a later published ledger than the one at hand */
    VERDICT_LEDGER_FORKED,     /* or after one of another history */
    VERDICT_ROLLBACK,          /* authentic, but older than what was seen before */
    VERDICT_FORK,              /* authentic, but from another history */

    VERDICT_KEYS_SPENT, /* sound, but it has room for no more data keys, and so for no edit */

    /* These two leave the matter open. */
    VERDICT_NOT_AT_HAND, /* something else must be read first */
    VERDICT_OVERTAKEN,   /* the object has moved on from the version that was being used */
};

/* Whether an honest source, and honest key holders, could not have given it. */
static inline bool verdict_is_refusal(int result)
{
    return result == VERDICT_DAMAGED || (result >= VERDICT_MISPLACED && result <= VERDICT_FORK);
}

/* Whether to read again, and start over. */
static inline bool verdict_is_open(int result)
{
    return result == VERDICT_NOT_AT_HAND || result == VERDICT_OVERTAKEN;
}
