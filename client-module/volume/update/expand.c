#include "client-module/volume/update/expand.h"

#include "client-module/volume/operations.h"
#include "client-module/volume/update/txn.h"
#include "common/clock.h"

#include <sys/param.h>

enum {
    STEP_BLOCKS = 2 * PAGE_ENTRIES,
    NOTHING_TO_DO = -EALREADY,
};

/* Once the file has rules the server takes no new run, so a header from after that names all. */
int expand_is_due(struct object *file)
{
    SCOPED(view_close) struct view view = view_of(file);
    SCOPED(fetch_close) struct fetch fetch;

    fetch_init(&fetch, &view, false);
    TRY(fetch_all(&fetch));
    if (!view.version->has_compressed_runs)
        return 0;
    TRY(guard_refresh(file));
    return file->guarded;
}

/* A file with rules is not compressed, so whatever is stored again is stored plain. */
static int store_again(struct edit *edit, const void *argument)
{
    const uint64_t first = *(const uint64_t *)argument;

    TRY(fetch_missing(edit->view, &(struct want){WANT_COMPRESSED, first, STEP_BLOCKS}, 1));
    for (uint64_t index = first; index < first + STEP_BLOCKS; index++) {
        const uint8_t *entry;
        uint8_t *block;

        TRY(view_entry(edit->view, 0, index, &entry));
        if (run_is_compressed(run_of(index, entry)))
            TRY(edit_block(edit, index, &block));
    }
    return edit->draft_count ? 0 : NOTHING_TO_DO;
}

/* If the rules have been cleared meanwhile, there may be new runs. */
static int drop_feature(struct edit *edit, const void *argument)
{
    struct object *file = edit->view->object;

    (void)argument;
    TRY(guard_refresh(file));
    edit->header.has_compressed_runs = false;
    return file->guarded ? 0 : NOTHING_TO_DO;
}

int expand_step(struct object *file, uint64_t *block)
{
    SCOPED(view_close) struct view view = view_of(file);

    TRY(fetch_current(&view, *block ? INT64_MIN : clock_now_ns(),
                      &(struct want){WANT_ENTRIES, *block, 1}, 1));
    const uint64_t first = view_skip_holes(&view, *block);
    const bool is_last = first == BLOCKS_MAX;

    if (!file->guarded)
        return 0;
    const int result = txn_update(file, is_last ? drop_feature : store_again, &first);

    TRY(result == NOTHING_TO_DO ? 0 : result);
    *block = first + STEP_BLOCKS;
    return !is_last;
}

void expand_heir(struct object *file)
{
    AUTO(version_release) struct version *version = object_version(file, INT64_MIN);
    int result = !version || version->has_compressed_runs ? expand_is_due(file) : 0;

    for (uint64_t block = 0; result > 0;)
        result = expand_step(file, &block);
    if (result < 0)
        object_log_error(file, "it is still compressed, so any rules that it has inherited may "
                               "refuse more than they should; repeat one with 'rtnfs acl'");
}
