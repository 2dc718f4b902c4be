/* The log's file, which is written in full when it is made, so that a sync changes no inode. */
#pragma once

#include "common/fault.h"
#include "ganesha-fsal/journal/frame.h"

#define LOG_NAME "log"

enum {
    LOG_BATCH_MAX = 256
};

struct logfile {
    int folder; /* locked, so that two exports cannot share it */
    int fd;
    uint64_t salt;
    size_t end;  /* where the next frame goes */
    size_t used; /* all is zero from here on */
};

/*
 * Needs logfile_close even after a failure. A new file gets `root` in its head. It is `sparse`
 * where writing it would reserve nothing.
 */
MUST_CHECK int logfile_open(struct logfile *log, const char *folder, struct span root, bool sparse,
                            struct fault *fault);
void logfile_close(struct logfile *log);
/* Gives what is in the file, up to one byte more than it should hold. The caller frees *out. */
MUST_CHECK int logfile_read(const struct logfile *log, uint8_t **out, size_t *size);
/* Empties the log, durably. */
MUST_CHECK int logfile_reset(struct logfile *log, struct span root);
/* For an empty log: overwrites the frames that it once had, durably. */
MUST_CHECK int logfile_scrub(struct logfile *log);
bool logfile_has_room(const struct logfile *log, size_t payload_bytes);
/* Writes one frame of at most LOG_BATCH_MAX pieces, and does not sync it. */
MUST_CHECK int logfile_append(struct logfile *log, const struct iovec *pieces, size_t count);
