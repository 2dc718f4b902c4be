/* Looks through a volume that is in use for headers under old key epochs. Thread-safe. */
#pragma once

#include "ganesha-fsal/below.h"
#include "keymgmt/record.h"

/* -EBUSY if a header uses an epoch below the record's minimum. Hold no lock. */
MUST_CHECK int survey_volume(struct handle *directory, const struct record_summary *record);

/* Call it with an epoch pass, before an object gains a name that a survey may have gone past. */
void survey_follow(const uint8_t volume_id[VOLUME_ID_BYTES], struct handle *object);
