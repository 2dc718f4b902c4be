/*
 * The files that hold the places which snapshots have saved, one to a *slot*. No slot is used
 * twice, and those that are given up are punched out.
 */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

/* Large enough to go round the page cache, and aligned for that. */
void *packs_buffer_new(size_t places);

/* These need the catalog in use, and the gate. */

/* Durable on return. */
MUST_CHECK int packs_write(struct history *history, int64_t slot, struct span blocks);
/* Gives back the room of slots that no snapshot needs. */
MUST_CHECK int packs_punch(struct history *history, int64_t slot, size_t count);
/* Deletes the pack with this number, unless a row refers to it. */
MUST_CHECK int packs_drop_if_unused(const struct history_use *use, int64_t pack);

/* Fills each place of the buffer whose slot is not SLOT_LIVE. Needs no lock. */
MUST_CHECK int packs_read(struct history *history, const int64_t *slots, size_t count,
                          uint8_t *out);
