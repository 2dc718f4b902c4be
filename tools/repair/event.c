#include "tools/repair/event.h"

#include "tools/verify/wording.h"

static const char *const action_names[] = {
    [REPAIR_SAVED] = "saved",     [REPAIR_FOUND] = "found",     [REPAIR_RESTORED] = "restored",
    [REPAIR_REMOVED] = "removed", [REPAIR_REBUILT] = "rebuilt", [REPAIR_RECOUNTED] = "recounted",
    [REPAIR_KEPT] = "kept",       [REPAIR_LEFT] = "left",
};

static const struct {
    const char *name;
    const char *words;
} losses[LOSS_KINDS] = {
    [LOSS_CONTENTS] = {"contents", "all of its contents"},
    [LOSS_CHANGES] = {"changes", "its latest changes, wherever they were"},
    [LOSS_NAMES] = {"names", "names in it"},
    [LOSS_XATTRS] = {"xattrs", "its xattrs"},
    [LOSS_RULES] = {"rules", "its block ACLs"},
    [LOSS_GROUP] = {"group", "its group's permissions"},
};

unsigned repair_spill_losses(mode_t mode)
{
    if (S_ISLNK(mode))
        return LOSS(XATTRS) | LOSS(CONTENTS);
    return LOSS(XATTRS) | (mode & S_IRWXG ? LOSS(GROUP) : 0);
}

const char *repair_action_name(enum repair_action action)
{
    return action_names[action];
}

const char *repair_loss_name(enum repair_loss loss)
{
    return losses[loss].name;
}

void repair_event_print(FILE *to, const struct repair_event *event)
{
    wording_print(to, action_names[event->action], ": ", event->path);
    if (event->saved_as)
        wording_print(to, "", " -> ", event->saved_as);
    if (event->reason)
        wording_print(to, "", ": ", event->reason);
    (void)fputc('\n', to);
    wording_print_ranges(to, "lost", event->path, &event->lost);
    for (unsigned loss = 0; loss < LOSS_KINDS; loss++) {
        if (event->losses & (1U << loss)) {
            wording_print(to, "lost", ": ", event->path);
            (void)fprintf(to, ": %s\n", losses[loss].words);
        }
    }
}
