/*
 * Who last updated each object, for `rtnfs who`. A body gets a note when that changes, before the
 * update is logged. The note gives the update's generation and the writer before it, so it is right
 * whether or not the update is ever applied.
 */
#pragma once

#include "ganesha-fsal/transaction/staged.h"

/* The body is locked. Returns 1 if it has made a note, which must be durable with the record. */
MUST_CHECK int last_writer_note(const struct staged *object);
MUST_CHECK int last_writer_note_creation(struct handle *body);
/* For the header that the body has now. With no request, it knows only what a note says. */
MUST_CHECK int last_writer_of(struct handle *body, const struct header *header,
                              struct writer_mark *out);
/* For a body that is given an earlier header. */
MUST_CHECK int last_writer_set(struct handle *body, struct writer_mark mark);
/* Writes the value of KEY_WRITER. Hold no lock. */
MUST_CHECK int last_writer_describe(struct handle *object, struct writer *out);

/*
 * For the directory of a volume that only one person has had, before anyone else gets in. From then
 * on, an object with no note was last written by its maker.
 */
MUST_CHECK int last_writer_begin(struct handle *directory);
bool last_writer_has_begun(struct handle *directory);
