/* What a volume has refused, for its log and its status. Thread-safe, and never blocks. */
#pragma once

#include "client-module/store/store.h"
#include "common/fault.h"

enum {
    ALARMS_MAX = 64,
    ALARM_PATH_BYTES = 1024,
};

enum alarm_kind {
    ALARM_DAMAGE,   /* no key holder wrote it, or it does not belong where it is */
    ALARM_ROLLBACK, /* a key holder wrote it, but this machine has seen a later state */
    ALARM_KINDS
};

struct alarm {
    enum alarm_kind kind;
    time_t time;
    char path[ALARM_PATH_BYTES]; /* from the volume's root, cut short at the front */
    char reason[256];
};

/* One for each path and reason. */
struct alarms {
    uint64_t raised; /* also those that are no longer listed */
    uint64_t raised_of[ALARM_KINDS];
    size_t count;
    struct alarm latest[ALARMS_MAX]; /* newest first */
};

struct volume;

/*
 * Lists and logs it, unless it is listed already. The alias stands for the path in shared logs. The
 * reason may bring its own "; remedy".
 */
void volume_alarm(struct volume *volume, enum alarm_kind kind, const char *path, const char *alias,
                  const char *reason);
/* Puts a verdict from VERDICT_UNCHECKED to VERDICT_FORK into words. It reads the ledger. */
void volume_explain_age(struct volume *volume, const uint8_t id[STORE_ID_BYTES], int verdict,
                        struct fault *out);
void volume_alarms(struct store *store, struct alarms *out);
uint64_t volume_alarms_raised(struct store *store, enum alarm_kind kind);
/* The newest that is listed for this path. */
bool volume_alarm_find(struct store *store, const char *path, struct alarm *out);

const char *alarm_kind_name(enum alarm_kind kind);
