#include "tools/decrypt/attics.h"

#include "format/stage.h"
#include "tools/decrypt/stored.h"

#include <inttypes.h>

enum {
    HELD = '1' /* the first digit of a stored name */
};

static int list(struct report *report, int parent, const char *name, int *fd,
                struct dir_names *names)
{
    close_scoped(fd);
    dir_names_clear(names);
    *fd = directory_open_at(parent, name);
    const int result = *fd < 0 ? *fd : dir_names_read(*fd, names);

    if (result == -ENOTDIR || result == -ELOOP)
        report_finding(report, DECRYPT_IGNORED, "the copy also has %s there", name);
    else if (result == -EACCES)
        report_finding(report, DECRYPT_DENIED, "you may not read what a repair has set aside");
    else if (result < 0)
        return report_bad_source(report, result, "what a repair has set aside");
    return 0;
}

int attics_open(struct attics *attics, struct report *report, int root)
{
    return list(report, root, ATTIC_NAME, &attics->room, &attics->room_names);
}

int attics_next_held(struct attics *attics, struct report *report, const char **out)
{
    for (;;) {
        while ((*out = dir_names_next(&attics->attic_names))) {
            if (!is_stored_name(*out))
                continue;
            if (**out == HELD)
                return 0;
            attics->kept++;
        }
        const char *name = dir_names_next(&attics->room_names);
        if (!name)
            break;
        if (is_stored_name(name))
            TRY(list(report, attics->room, name, &attics->attic, &attics->attic_names));
    }
    if (attics->kept)
        report_finding(report, DECRYPT_IGNORED,
                       "the copy also has %" PRIu64 " damaged originals that a repair has kept",
                       attics->kept);
    return 0;
}

void attics_close(struct attics *attics)
{
    close_scoped(&attics->room);
    close_scoped(&attics->attic);
    dir_names_clear(&attics->room_names);
    dir_names_clear(&attics->attic_names);
}
