/*
 * Reading all of one version of an object in order, and carrying on past what fails. These give
 * VERDICT_OVERTAKEN if the source moves on from the view's version.
 */
#pragma once

#include "client-module/source/source.h"
#include "object/view.h"

/* Embedded in the caller's own record. It hears nothing of holes. An error ends the scan. */
struct scan_sink {
    /* Authentic plaintext: whole blocks, numbered from first. */
    int (*take)(struct scan_sink *sink, uint64_t first, struct span plain);
    /*
     * One block at level 0, or else all that a page may have held. `why` is VERDICT_DAMAGED,
     * VERDICT_NEWER_FORMAT, VERDICT_SEALED, -EACCES, or -EIO if it could not be read.
     */
    int (*miss)(struct scan_sink *sink, unsigned level, uint64_t first, uint64_t end, int why);
};

/* One read of the view's version, which nothing has verified. */
MUST_CHECK int scan_read(struct source *source, const struct version *version,
                         struct source_range *range);
/* Brings the spill into the view, if there is one. */
MUST_CHECK int scan_extensions(struct source *source, struct view *view, struct span *out);
MUST_CHECK int scan_blocks(struct source *source, struct view *view, struct scan_sink *sink);
