/* The xattrs by which snapshots know a stored file or directory. None is durable on return. */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

/* Zero for an object that has none. */
MUST_CHECK int note_read(struct handle *object, struct past_note *out);
MUST_CHECK int note_write(struct handle *object, struct past_note note);
/* For what an update creates, before it gets its header. */
MUST_CHECK int note_creation(const struct history_pass *pass, struct handle *object);

/* A directory has a hint of its own stored name, which its handle does not tell. */
void note_directory_name(struct handle *directory, const char *name);
/* If the hint does not hold, this lists the parent, and gives one to each directory there. */
MUST_CHECK int note_find_name(struct handle *directory, struct handle *parent, char out[256]);

/* A handle as a catalog keeps it. In a copy of the volume it could lead to the original's files. */
struct noted_handle {
    size_t size;
    uint8_t bytes[sizeof(uint64_t) + NFS4_FHSIZE];
};

MUST_CHECK int noted_handle_of(struct history *history, struct span wire, struct noted_handle *out);
/* -EXDEV if it was noted in another directory than the volume's present one. */
MUST_CHECK int noted_handle_find(struct history *history, struct span noted, struct handle **out);

/* Whether the volume's snapshots have given the file a name of their own. */
MUST_CHECK int note_is_kept(const uint8_t *volume_id, struct handle *file);
