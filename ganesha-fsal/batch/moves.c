#include "ganesha-fsal/batch/moves.h"

#include "common/text.h"
#include "ganesha-fsal/shared_syncs.h"
#include "ganesha-fsal/transaction/create.h"

typedef char stored_name[2 * NAME_HASH_BYTES + 1];

void moves_temp_name(const struct redo *redo, uint16_t temp, temp_name out)
{
    (void)snprintf(out, sizeof(temp_name), "%016" PRIx64 "-%u", redo->temp_prefix, temp);
}

bool moves_is_removal(const struct redo *redo, const struct redo_move *move)
{
    for (const struct redo_move *later = move + 1;
         move->is_out && later < redo->moves + redo->move_count; later++)
        if (later->temp == move->temp)
            return false;
    return move->is_out;
}

/* Returns 1 if the name leads to the object. */
static int leads_to(struct handle *directory, const char *name, const struct handle *object)
{
    AUTO(handle_release) struct handle *found = NULL;

    TRY(below_lookup_if_present(directory, name, &found));
    return handle_same(found, object);
}

/*
 * No batch gives a name back to the object that had it, and each temp name has one object. So where
 * the object is tells whether the move is still to be made.
 */
static int move(const struct moves *moves, const struct redo_move *which, bool is_out, bool looks)
{
    struct handle *object = moves->objects[which->object];
    struct handle *directory = moves->objects[which->directory];
    struct handle *temp_dir = temp_dir_current();
    stored_name name;
    temp_name temp;

    if (!object || !directory)
        return 0;
    text_hex(which->hash, NAME_HASH_BYTES, name);
    moves_temp_name(moves->redo, which->temp, temp);
    const int is_due = !looks   ? 1
                       : is_out ? leads_to(directory, name, object)
                                : leads_to(temp_dir, temp, object);

    if (is_due <= 0)
        return is_due;
    if (is_out)
        return below_rename(object, directory, name, temp_dir, temp);
    if (looks)
        TRY(names_check_absent(directory, name));
    return below_rename(object, temp_dir, temp, directory, name);
}

/* A power cut can keep the record, and lose what was made for it in the temp directory. */
static int check_arrived(const struct moves *moves, const struct redo_move *which)
{
    struct handle *directory = moves->objects[which->directory];
    stored_name name;

    text_hex(which->hash, NAME_HASH_BYTES, name);
    const int result = directory ? leads_to(directory, name, moves->objects[which->object]) : 0;

    return result == 0 ? -ENOENT : MIN(result, 0);
}

struct round {
    const struct moves *moves;
    const struct redo_move *first;
};

static int make_one(void *argument, size_t index)
{
    const struct round *round = argument;
    const struct redo_move *which = round->first + index;

    TRY(move(round->moves, which, which->is_out, round->moves->may_have_begun));
    return round->moves->may_have_begun && !which->is_out ? check_arrived(round->moves, which) : 0;
}

/* Moves that go the same way share no name, so recovery copes with any few of them. */
static int make_round(const struct moves *moves, const struct redo_move *first, size_t count)
{
    shared_syncs_begin();
    const int result = shared_syncs_each(count, make_one, &(struct round){moves, first});

    shared_syncs_end_or_exit();
    return result;
}

int moves_make(const struct moves *moves)
{
    const struct redo_move *first = moves->redo->moves;
    const struct redo_move *end = first + moves->redo->move_count;
    AS_SERVER;

    const struct redo_move *first_in = first;

    while (first_in < end && first_in->is_out)
        first_in++;
    TRY(make_round(moves, first, first_in - first));
    TRY(make_round(moves, first_in, end - first_in));
    for (const struct redo_move *each = first; each < end; each++)
        if (handle_is_directory(moves->objects[each->object]) &&
            moves_is_removal(moves->redo, each))
            TRY(names_check_empty(moves->objects[each->object]));
    return 0;
}

int moves_undo(const struct moves *moves)
{
    AS_SERVER;

    for (size_t i = moves->redo->move_count; i > 0; i--)
        TRY(move(moves, &moves->redo->moves[i - 1], !moves->redo->moves[i - 1].is_out, true));
    return 0;
}
