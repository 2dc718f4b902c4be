#include "tools/decrypt/quarantines.h"

#include "format/stage.h"
#include "tools/decrypt/stored_copy.h"

#include <inttypes.h>

enum {
    HELD = '1' /* the first digit of a stored name */
};

static int list(struct copy_tree *tree, struct report *report, struct copy_node parent,
                const char *name, struct copy_node *node, struct dir_names *names)
{
    copy_node_close(node);
    dir_names_clear(names);
    const int result = tree->find(tree, parent, name, node)
                           ?: node->is_directory ? tree->list(tree, *node, names)
                                                 : -EMEDIUMTYPE;

    if (result == -EMEDIUMTYPE)
        report_finding(report, DECRYPT_IGNORED, "the copy also has %s there", name);
    else if (result == -EACCES)
        report_finding(report, DECRYPT_DENIED, "you may not read what a repair has set aside");
    else if (result < 0)
        return report_bad_source(report, result, "what a repair has set aside");
    return 0;
}

int quarantines_open(struct quarantines *quarantines, struct report *report, struct copy_node root)
{
    return list(quarantines->tree, report, root, QUARANTINE_NAME, &quarantines->parent,
                &quarantines->parent_names);
}

int quarantines_next_held(struct quarantines *quarantines, struct report *report, const char **out)
{
    for (;;) {
        while ((*out = dir_names_next(&quarantines->current_names))) {
            if (!is_stored_name(*out))
                continue;
            if (**out == HELD)
                return 0;
            quarantines->kept++;
        }
        const char *name = dir_names_next(&quarantines->parent_names);
        if (!name)
            break;
        if (is_stored_name(name))
            TRY(list(quarantines->tree, report, quarantines->parent, name, &quarantines->current,
                     &quarantines->current_names));
    }
    if (quarantines->kept)
        report_finding(report, DECRYPT_IGNORED,
                       "the copy also has %" PRIu64 " damaged originals that a repair has kept",
                       quarantines->kept);
    return 0;
}

void quarantines_close(struct quarantines *quarantines)
{
    copy_node_close(&quarantines->parent);
    copy_node_close(&quarantines->current);
    dir_names_clear(&quarantines->parent_names);
    dir_names_clear(&quarantines->current_names);
}
