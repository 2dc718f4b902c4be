#include "cli/fstab/line.h"

#include "client-module/daemon/mount_table.h"
#include "common/text.h"

#include <libmount/libmount.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

DEFINE_AUTO(FILE, fclose)
DEFINE_AUTO(struct libmnt_table, mnt_unref_table)

static bool is_same_place(const char *left, const char *right)
{
    struct mount_entry places[2];
    struct fault unused;

    return mount_table_look_up(left, &places[0], &unused) == 0 &&
           mount_table_look_up(right, &places[1], &unused) == 0 &&
           strcmp(places[0].path, places[1].path) == 0;
}

/* libmount numbers only the lines that it rejects, so it is given one at a time. */
static char *options_if_matching(char *text, size_t size, const char *share,
                                 const char *mount_point, char target[PATH_MAX])
{
    AUTO(mnt_unref_table) struct libmnt_table *table = mnt_new_table();
    AUTO(fclose) FILE *stream = fmemopen(text, size, "r");
    struct libmnt_fs *entry;

    if (!table || !stream || mnt_table_parse_stream(table, stream, "fstab") != 0 ||
        mnt_table_first_fs(table, &entry) != 0 || !mnt_fs_streq_srcpath(entry, share) ||
        !mnt_fs_get_target(entry) || !is_same_place(mnt_fs_get_target(entry), mount_point) ||
        text_format(target, PATH_MAX, "%s", mnt_fs_get_target(entry)) < 0)
        return NULL;
    return strdup(mnt_fs_get_options(entry) ? mnt_fs_get_options(entry) : "");
}

bool fstab_line_find(const char *share, const char *mount_point, struct fstab_line *out)
{
    AUTO(fclose) FILE *file = NULL;
    AUTO_FREE char *text = NULL;
    size_t capacity = 0;
    struct stat status;
    ssize_t size;

    *out = (struct fstab_line){.file = mnt_get_fstab_path()};
    /* A pipe has been read already. */
    if (stat(out->file, &status) == 0 && S_ISREG(status.st_mode))
        file = fopen(out->file, "re");
    while (file && !out->options && (size = getline(&text, &capacity, file)) > 0) {
        out->number++;
        out->options = options_if_matching(text, size, share, mount_point, out->target);
    }
    return out->options != NULL;
}

void fstab_line_clear(struct fstab_line *line)
{
    free(TAKE(line->options));
}
