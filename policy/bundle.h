/*
 * One volume's rules and the groups that they name, as a mirror carries them
 * (docs/reference/mirror.md). Anyone may have written one.
 */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

enum {
    BUNDLE_VERSION = 1,
    BUNDLE_BYTES_MAX = 256 << 20,
};

bool group_name_is_valid(const char *name);

/* -EPROTONOSUPPORT for a later version, and -EBADMSG for anything else that is wrong. */
MUST_CHECK int bundle_check(json_t *bundle);
/* Reads to the end of input, and checks. The caller releases *out, even after a failure. */
MUST_CHECK int bundle_read(int fd, json_t **out);
MUST_CHECK int bundle_parse(struct span text, json_t **out);

/* Is given a principal, or "@" and a group's name, and may change the string. */
typedef int bundle_visitor(json_t *who, void *argument);

/* Visits each that a list of files names. It needs no check first. */
MUST_CHECK int bundle_each_name(json_t *files, bundle_visitor *visit, void *argument);
