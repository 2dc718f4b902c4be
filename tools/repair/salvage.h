/* Copying what verifies out of a damaged file, link or special file. */
#pragma once

#include "tools/repair/rescue.h"

/*
 * Makes the copy for event->path, with holes for what is lost, adds the losses to the event, and
 * logs it. If nothing can be saved, the destination stays empty. -EKEYREJECTED if a copy would drop
 * a seal, or ranges that the caller may not read. REPAIR_CHANGED if it proves sound, unless
 * even_if_sound. The caller clears the destination and event->lost in any case.
 */
MUST_CHECK int salvage_file(struct rescue *rescue, const struct stored_file *original,
                            bool even_if_sound, struct repair_event *event,
                            struct destination *out);

/* Writes any number of bytes, durably. */
MUST_CHECK int salvage_write(struct object *file, uint64_t offset, struct span data);
