#include "tools/repair/inspection.h"

#include "client-module/source/server.h"

#include <string.h>

static struct server_source source_of(struct volume *volume, const struct stored_file *probe)
{
    return server_source_of(volume->store.client, &probe->fh, S_ISDIR(probe->stat.st_mode));
}

static int in_repair_terms(int result)
{
    if (result == VERDICT_OVERTAKEN)
        return REPAIR_CHANGED;
    return result == -EIO ? REPAIR_UNREADABLE : result;
}

int inspection_read(struct volume *volume, const struct stored_file *probe, struct place first,
                    size_t count, uint8_t *out, size_t *got)
{
    SCOPED(server_source_close) struct server_source server = source_of(volume, probe);
    struct source_range range = {first, .count = count};
    struct span stored;

    TRY(in_repair_terms(scan_read(&server.source, probe->version, &range)));
    TRY(in_repair_terms(
        source_locate(&server.source, &range, first, count * BLOCK_BYTES, &stored)));
    *got = stored.size;
    if (stored.size)
        memcpy(out, stored.data, stored.size);
    return 0;
}

static int take(struct scan_sink *sink, uint64_t first, struct span plain)
{
    const struct inspection *inspection = (struct inspection *)sink;

    if (!inspection->take)
        return 0;
    return inspection->take(inspection->context, first, plain.size / BLOCK_BYTES, plain.data);
}

static int miss(struct scan_sink *sink, unsigned level, uint64_t first, uint64_t end, int why)
{
    struct inspection *inspection = (struct inspection *)sink;
    const uint64_t index = layout_index(level, first);

    if (why == -EACCES || why == VERDICT_SEALED) {
        inspection->closed = true;
        return 0;
    }
    if (why != VERDICT_DAMAGED)
        return why;
    if (level)
        TRY(stretches_add(&inspection->bad_pages[level - 1], index, index + 1));
    return stretches_add(&inspection->lost, first, end);
}

int inspection_run(struct inspection *inspection, struct volume *volume,
                   const struct stored_file *probe)
{
    SCOPED(server_source_close) struct server_source server = source_of(volume, probe);

    inspection->sink = (struct scan_sink){take, miss};
    /* Mending a directory edits its pages, and could not fetch one from above a damaged page. */
    inspection->env = (struct view_env){
        volume->keyring, .cache = S_ISDIR(probe->stat.st_mode) ? &volume->cache : NULL};
    inspection->view.env = &inspection->env;
    view_set_version(&inspection->view, probe->version);
    const int result = scan_extensions(&server.source, &inspection->view, &inspection->extensions);

    inspection->spill_lost = result == VERDICT_DAMAGED;
    inspection->closed = result == -EACCES;
    if (!inspection->spill_lost && !inspection->closed)
        TRY(in_repair_terms(result));
    return in_repair_terms(scan_blocks(&server.source, &inspection->view, &inspection->sink));
}

void inspection_close(struct inspection *inspection)
{
    stretches_clear(&inspection->lost);
    for (unsigned i = 0; i < HEIGHT_MAX; i++)
        stretches_clear(&inspection->bad_pages[i]);
    view_close(&inspection->view);
}

bool inspection_found_damage(const struct inspection *inspection)
{
    return inspection->lost.count || inspection->spill_lost;
}
