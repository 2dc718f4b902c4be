#include "server/volumes.h"

#include "common/descent.h"
#include "ganesha-fsal/snapshot/catalog.h"
#include "server/saved_counts.h"
#include "server/stored_volume.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#define QUOTA_XATTR "user." KEY_QUOTA

/* Zero also if they are damaged, as a running server has it. */
static int64_t read_snapshot_bytes(int volume)
{
    AUTO_CLOSE int folder = -1;
    AUTO(database_close) struct database *catalog = NULL;
    struct history_summary summary;

    return catalog_open_stored(volume, &folder, &catalog) == 0 &&
                   catalog_sum_up(catalog, &summary) == 0
               ? summary.bytes
               : 0;
}

static int describe(const char *name, const struct saved_counts *saved, struct volume_usage *out)
{
    AUTO_CLOSE int fd = stored_volume_open(name);
    char text[QUOTA_TEXT_BYTES];
    struct stat status;

    TRY(fd);
    if (fstat(fd, &status))
        return -errno;
    const ssize_t size = fgetxattr(fd, QUOTA_XATTR, text, sizeof text);

    (void)snprintf(out->name, sizeof out->name, "%s", name);
    out->owner = status.st_uid;
    out->snapshot_bytes = read_snapshot_bytes(fd);
    out->has_own_quota = size > 0 && quota_decode(span_of(text, size), &out->quota) == 0;
    out->is_counted = stored_volume_read_id(fd, out->id) == 0 &&
                      saved_counts_find(saved, out->id, fd, &out->used);
    return 0;
}

static int list_stopped(const struct folder *folder, bool recount, struct volume_list *out)
{
    SCOPED(saved_counts_clear) struct saved_counts saved = {0};
    SCOPED(dir_names_clear) struct dir_names names = {0};
    AUTO_CLOSE int export = open("export", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    TRY(export < 0 ? -errno : dir_names_read(export, &names));
    if (recount)
        TRY(saved_counts_discard());
    saved_counts_read(&saved);
    for (const char *name; (name = dir_names_next(&names));) {
        struct volume_usage volume = {.quota = folder->settings.limits.quota};
        const int result = describe(name, &saved, &volume);

        if (result != -ENOENT)
            TRY(result ?: volume_list_add(out, &volume));
    }
    return 0;
}

static int list(const struct folder *folder, bool recount, struct volume_list *out,
                struct fault *fault)
{
    AUTO_CLOSE int exclusion = -1;
    const int is_running =
        manage_ask(recount ? MANAGE_RECOUNT : MANAGE_LIST, NULL, out, &exclusion, fault);

    TRY(is_running);
    const int result = is_running ? 0 : list_stopped(folder, recount, out);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot list the server's export/: %s; check its disk",
                    strerror(-result));
    return 0;
}

/* A running server too has no count of a volume whose record is damaged, or of a second copy. */
static int count(struct volume_usage *volume, struct fault *fault)
{
    AUTO_CLOSE int fd = stored_volume_require(volume->name, fault);

    TRY(fd);
    const int result = stored_volume_count(fd, &volume->used);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot count volume %s: %s; check the server's disk",
                    stored_volume_show(volume->name).text, strerror(-result));
    volume->is_counted = true;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct volume_usage *)a)->name, ((const struct volume_usage *)b)->name);
}

int volumes_read(const struct folder *folder, bool recount, struct volume_list *out,
                 struct fault *fault)
{
    TRY(list(folder, recount, out, fault));
    for (size_t i = 0; i < out->count; i++)
        if (!out->items[i].is_counted)
            TRY(count(&out->items[i], fault));
    if (out->count)
        qsort(out->items, out->count, sizeof *out->items, compare_names);
    return 0;
}

static int store_quota(int volume, const int64_t *quota)
{
    char text[QUOTA_TEXT_BYTES];

    if (quota)
        quota_spell(*quota, text);
    if (quota ? fsetxattr(volume, QUOTA_XATTR, text, strlen(text), 0)
              : fremovexattr(volume, QUOTA_XATTR) && errno != ENODATA)
        return -errno;
    return fsync(volume) ? -errno : 0;
}

int volumes_set_quota(const char *name, const int64_t *quota, struct fault *fault)
{
    AUTO_CLOSE int fd = stored_volume_require(name, fault);
    AUTO_CLOSE int exclusion = -1;

    TRY(fd);
    const int result = store_quota(fd, quota);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot store the quota of volume %s: %s; check the server's disk",
                    stored_volume_show(name).text, strerror(-result));
    if (manage_ask(MANAGE_QUOTA, name, NULL, &exclusion, fault) < 0)
        return FAIL(fault, fault->kind, "the quota is stored, but may not be in force: %.900s",
                    fault->text);
    return 0;
}
