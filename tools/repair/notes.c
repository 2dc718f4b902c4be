/*
 * The walk mends directories before lost+found can be trusted. Until then each loss is a held file
 * in the quarantine: one byte with the kinds of loss, one with the action, and the path.
 */
#include "tools/repair/state.h"

#include "common/files.h"

#include <utlist.h>

/* A note's id starts with this, which the server cannot forge. */
static const uint8_t id_mark[] = {'l', 'o', 's', 's', 'n', 'o', 't', 'e'};

enum {
    PATH_AT = 2,
    NOTE_BYTES_MAX = 1 << 24,
};

static_assert(LOSS_KINDS <= CHAR_BIT, "the kinds of loss must fit in a byte");

int notes_record(struct repair *repair, const struct repair_event *event)
{
    if (!repair->rescue.home && event->losses) {
        AUTO_FREE char *note = NULL;
        uint8_t id[OBJECT_ID_BYTES];
        struct held *held;
        int size = asprintf(&note, "%c%c%s", (int)event->losses, (int)event->action, event->path);

        if (size < 0) {
            note = NULL;
            return -ENOMEM;
        }
        TRY(random_fill(id, sizeof id));
        memcpy(id, id_mark, sizeof id_mark);
        TRY(quarantine_hold_new(&repair->quarantine, id, span_of(note, size), &held));
        held->is_note = held->is_resolved = true;
    }
    return rescue_log(&repair->rescue, event);
}

static int take_blocks(void *note, uint64_t first, size_t count, const uint8_t *plain)
{
    memcpy((char *)note + first * BLOCK_BYTES, plain, count * BLOCK_BYTES);
    return 0;
}

/* A damaged note stays what it also is, a held file. */
static int take_up(struct repair *repair, struct held *held)
{
    const uint64_t blocks = held->probe.version->blocks;
    AUTO_FREE uint8_t *note = calloc(blocks + 1, BLOCK_BYTES);
    SCOPED(inspection_close) struct inspection inspection = {.take = take_blocks, .context = note};
    struct repair_event event = {0};

    if (!note)
        return -ENOMEM;
    TRY(inspection_run(&inspection, repair->volume, &held->probe));
    if (inspection_found_damage(&inspection) || inspection.closed || note[1] > REPAIR_LEFT)
        return 0;
    held->is_note = held->is_resolved = true;
    if (!note[0]) /* it was never written, so its loss is still there to be found */
        return 0;
    event.losses = note[0];
    event.action = note[1];
    event.path = (const char *)note + PATH_AT;
    repair_tell(repair, &event);
    return rescue_log(&repair->rescue, &event);
}

int notes_take_up(struct repair *repair)
{
    struct held *held;

    DL_FOREACH (repair->quarantine.all, held) {
        const struct version *version = held->probe.version;

        if (version && memcmp(version->object_id, id_mark, sizeof id_mark) == 0 &&
            version->blocks <= NOTE_BYTES_MAX / BLOCK_BYTES)
            TRY(take_up(repair, held));
    }
    return 0;
}

int notes_drop(struct repair *repair)
{
    struct held *held;

    if (repair->rescue.unlogged || repair->rescue.log_failed)
        return 0;
    DL_FOREACH (repair->quarantine.all, held)
        if (held->is_note)
            TRY(move_delete(quarantine_location(&repair->quarantine, held)));
    return 0;
}
