/* What repair did about one path, in the words of docs/reference/verify.md. */
#pragma once

#include "tools/verify/stretches.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

enum repair_action {
    REPAIR_SAVED,
    REPAIR_FOUND,
    REPAIR_RESTORED,
    REPAIR_REMOVED,
    REPAIR_REBUILT,
    REPAIR_RECOUNTED,
    REPAIR_KEPT,
    REPAIR_LEFT,
};

/* Losses that no range of bytes describes. */
enum repair_loss {
    LOSS_CONTENTS, /* all of them, and their size too */
    LOSS_CHANGES,  /* whatever was done after the state that the server returned */
    LOSS_NAMES,
    LOSS_XATTRS,
    LOSS_RULES,
    LOSS_GROUP, /* with a POSIX ACL, the group's bits were only its mask */
    LOSS_KINDS,
};

#define LOSS(kind) (1U << LOSS_##kind)

struct repair_event {
    enum repair_action action;
    const char *path;
    const char *saved_as;  /* may be NULL */
    const char *reason;    /* why it was left; otherwise NULL */
    struct stretches lost; /* in bytes */
    unsigned losses;
    bool server_failed; /* and so it was left */
};

/* What goes with the spill of an object of this mode. */
unsigned repair_spill_losses(mode_t mode);

const char *repair_action_name(enum repair_action action);
const char *repair_loss_name(enum repair_loss loss);
/* One line for the action, and one for each loss. */
void repair_event_print(FILE *to, const struct repair_event *event);
