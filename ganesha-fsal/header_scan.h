/* Looks through the headers of a volume that is in use. Thread-safe. */
#pragma once

#include "format/header.h"
#include "ganesha-fsal/below.h"
#include "keymgmt/record.h"

/* The header is NULL if it is in a newer format. A result other than zero ends the scan. */
typedef int header_visitor(void *context, const struct header *header);
/* Hold no lock. */
MUST_CHECK int header_scan_visit(struct handle *directory, const uint8_t volume_id[VOLUME_ID_BYTES],
                                 header_visitor *visit, void *context);
/* -EBUSY if a header uses an epoch below the record's minimum. Hold no lock. */
MUST_CHECK int header_scan_check_epochs(struct handle *directory,
                                        const struct record_summary *record);
/* Writes the value of KEY_SEALED (docs/reference/transactions.md). Hold no lock. */
MUST_CHECK int header_scan_list_sealed(struct handle *directory,
                                       const uint8_t volume_id[VOLUME_ID_BYTES],
                                       const char *principal, struct writer *out);

/* Call it with an epoch pass, before an object gains a name that a scan may have gone past. */
void header_scan_note_move(const uint8_t volume_id[VOLUME_ID_BYTES], struct handle *object);
