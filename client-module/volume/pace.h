/*
 * The connection's pace is in stored bytes, and a store's in a program's. With compression these
 * differ, and a stream would leave a slow link idle, and cut each run in two. Thread-safe.
 */
#pragma once

#include "client-module/volume/objects.h"

/* After a read or write: so many blocks of the file took so many places on the wire. */
void pace_note(struct volume *volume, bool is_write, uint64_t blocks, uint64_t places);
struct store_pace volume_pace(struct store *store, bool for_writes);
/* For work that cuts a file up itself: the blocks for one call, a power of two and whole runs. */
uint64_t pace_blocks(struct volume *volume, bool for_writes);
