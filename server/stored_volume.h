/* A volume's directory in export/, as the commands see it. The server's folder is the current one.
 */
#pragma once

#include "common/fault.h"
#include "ganesha-fsal/manage/message.h"

#include <limits.h>
#include <sys/stat.h>

/* A volume's name as lists and messages give it, and as no other volume's is given. */
struct shown_name {
    char text[4 * NAME_MAX + 1];
};

struct shown_name stored_volume_show(const char *name);

struct given_name {
    char text[NAME_MAX + 2]; /* what is cut to fit is still too long for any volume */
};

/* The reverse. Whatever is not an escape stands for itself. */
struct given_name stored_volume_parse(const char *shown);

/* Returns a descriptor. -ENOENT unless it is a directory with a record or a body. */
MUST_CHECK int stored_volume_open(const char *name);
/* The same, with a fault. */
MUST_CHECK int stored_volume_require(const char *name, struct fault *fault);
/* What its record claims. */
MUST_CHECK int stored_volume_read_id(int volume, uint8_t out[VOLUME_ID_BYTES]);

/* What it costs, by a walk of all its files. -EXDEV at a mount point. */
MUST_CHECK int stored_volume_count(int volume, struct charge *out);
