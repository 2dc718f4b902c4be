/*
 * A batch's changes of names, for its first attempt and for recovery alike. Each object that loses
 * a name is first moved into the temp directory, and each that gains one then comes from there. So
 * the order of the names never matters, and nothing is lost until the temp directory is cleared.
 */
#pragma once

#include "ganesha-fsal/below.h"
#include "ganesha-fsal/journal/redo.h"

typedef char temp_name[24];

struct moves {
    const struct redo *redo;
    struct handle *const *objects; /* for each of its own: the file or directory, or NULL */
    bool may_have_begun;
};

void moves_temp_name(const struct redo *redo, uint16_t temp, temp_name out);

/* -ENOTEMPTY if a directory that is left with no name is not. Call moves_undo after a failure. */
MUST_CHECK int moves_make(const struct moves *moves);
MUST_CHECK int moves_undo(const struct moves *moves);
/* Whether the move takes a name from an object that gains none in its place. */
bool moves_is_removal(const struct redo *redo, const struct redo_move *move);
