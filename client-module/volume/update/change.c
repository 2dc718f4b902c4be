#include "client-module/volume/update/change.h"

#include "client-module/volume/ledger_check.h"

int change_create(struct edit *edit, struct volume *volume, const uint8_t *id,
                  const struct store_new *what)
{
    const struct creation creation = {id, volume->principal, volume_author(volume, NULL),
                                      what->type, what->target};

    TRY(edit_create(edit, &volume->env, creation));
    edit->meta.stat.st_rdev = what->rdev;
    return change_apply(edit, &what->initial);
}

int change_apply(struct edit *edit, const struct store_change *change)
{
    struct store_change sizeless = *change;
    const mode_t before = edit->meta.stat.st_mode;

    sizeless.fields &= ~STORE_SIZE;
    store_change_apply(&sizeless, &edit->meta.stat);
    /* Another writer's client could have made the sealed mode differ from the server's. */
    edit->mode_changed |= ((before ^ edit->meta.stat.st_mode) & 01777) != 0 ||
                          ((change->fields & STORE_MODE) && before == edit->meta.stat.st_mode &&
                           edit->view && edit->view->object->mine);
    for (const struct store_xattr *each = change->xattrs;
         each < change->xattrs + change->xattr_count; each++)
        TRY(edit_set_xattr(
            edit, &(struct xattr_change){each->name, each->value, each->remove, each->flags}));
    return 0;
}
