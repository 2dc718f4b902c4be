#include "client-module/fuse/writeback.h"

#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "client-module/store/write_behind.h"
#include "common/log.h"

#include <stdio.h>
#include <string.h>

struct writeback {
    struct write_behind *behind; /* constant */
    _Atomic int last_error;      /* of a buffered write to any file */
};

int writeback_new(struct mount *mount)
{
    mount->writeback = calloc(1, sizeof *mount->writeback);
    return mount->writeback ? write_behind_new(mount->store, &mount->writeback->behind) : -ENOMEM;
}

void writeback_free(struct mount *mount)
{
    if (mount->writeback && mount->writeback->behind)
        write_behind_free(mount->writeback->behind);
    free(mount->writeback);
}

void writeback_wipe(struct mount *mount)
{
    write_behind_wipe(mount->writeback->behind);
}

static void log_failure(struct file *file, const char *why)
{
    const struct node *node = file->node;
    struct store_alias alias;
    WITH_LOCK(&file->mount->nodes->lock);

    if (node->object->id)
        alias = store_alias_of(node->object->id);
    else
        (void)snprintf(alias.text, sizeof alias.text, "inode %ju", (uintmax_t)node->inode_number);
    log_about(LOG_LEVEL_ERROR,
              (struct log_subject){NULL, node->name ? node->name : "a file", alias.text},
              "a buffered write failed: %s; its next write, fsync or close will say so", why);
}

void writeback_fail(struct file *file, int result, const char *why)
{
    WITH_LOCK(&file->error_lock);

    if (result != file->error)
        log_failure(file, why);
    file->error = result;
    file->mount->writeback->last_error = result;
    file->guarded |= store_is_denial(result);
    file->error_serial++;
    counter_add(&file->mount->counters.failed_writes, 1);
    notify_pages_wrong(file->mount, file->node);
}

static void on_write_failed(void *file, int result)
{
    writeback_fail(file, result,
                   result == STORE_DAMAGED ? "the file is damaged" : strerror(-result));
}

static int accept_write(void *argument)
{
    struct file *file = argument;

    TRY(interrupts_commit(file->mount));
    file->local_edits++;
    return 0;
}

void writeback_init_file(struct file *file)
{
    file->writes = (struct write_owner){
        .store = file->mount->store,
        .behind = file->mount->writeback->behind,
        .object = file->node->object,
        .accept = accept_write,
        .failed = on_write_failed,
        .context = file,
    };
}

int writeback_write(struct file *file, struct store_extent bytes, bool append)
{
    return update_queue_add_bytes(&file->writes, bytes, append);
}

int writeback_write_through(struct file *file, struct store_extent bytes, bool append)
{
    struct store_write write = {
        .object = file->node->object,
        .append = append,
        .extent_count = 1,
        .extents = {bytes},
    };
    int result;

    update_queue_flush(write.object);
    TRY(accept_write(file));
    write.change = store_change_now(STORE_MTIME | STORE_CTIME);
    result = update_queue_write_now(file->mount->store, &write);
    file->local_edits++;
    return result;
}

int writeback_change(struct file *file, const struct store_change *change)
{
    WITH_LOCK(&file->lock);

    for (const struct handle *handle = file->handles; handle; handle = handle->next)
        if (handle->access & W_OK)
            return update_queue_add_change(&file->writes, change);
    return -EBUSY;
}

static uint64_t error_serial_of(struct file *file)
{
    WITH_LOCK(&file->error_lock);

    return file->error_serial;
}

int writeback_finish(struct file *file)
{
    const uint64_t before = error_serial_of(file);

    update_queue_flush(file->node->object);
    WITH_LOCK(&file->error_lock);

    return file->error_serial == before ? 0 : file->error;
}

int writeback_sync(struct file *file)
{
    TRY(writeback_finish(file));
    return STORE_CALL(sync, file->node->object);
}

void writeback_skip_errors(struct handle *handle)
{
    WITH_LOCK(&handle->file->error_lock);

    handle->reported_error_serial = handle->file->error_serial;
}

int writeback_error(struct handle *handle, bool is_write)
{
    struct file *file = handle->file;
    WITH_LOCK(&file->error_lock);

    if (handle->reported_error_serial == file->error_serial ||
        (is_write && handle->warned_error_serial == file->error_serial))
        return 0;
    TRY(interrupts_commit(file->mount)); /* or nobody would hear of it */
    *(is_write ? &handle->warned_error_serial : &handle->reported_error_serial) =
        file->error_serial;
    return file->error;
}

static void note_unreported(struct file *file, void *unused)
{
    WITH_LOCK(&file->lock);

    (void)unused;
    pthread_mutex_lock(&file->error_lock);
    for (const struct handle *handle = file->handles; handle; handle = handle->next)
        if ((handle->access & W_OK) && handle->reported_error_serial != file->error_serial)
            file->mount->writeback->last_error = file->error;
    pthread_mutex_unlock(&file->error_lock);
}

void writeback_watch(struct mount *mount)
{
    mount->writeback->last_error = 0;
    file_each(mount, note_unreported, NULL);
}

static void flush_each(struct file *file, void *unused)
{
    (void)unused;
    update_queue_flush(file->node->object);
}

int writeback_drain(struct mount *mount)
{
    file_each(mount, flush_each, NULL);
    return mount->writeback->last_error;
}
