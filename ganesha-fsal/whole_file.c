#include "ganesha-fsal/whole_file.h"

#include "common/files.h"
#include "common/text.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/transaction/create.h"

static int fill(struct whole_file *file, struct handle *directory, const char *mark,
                struct span bytes)
{
    SCOPED(below_close) struct below_file open = {0};
    AS_SERVER;

    if (!file->handle)
        TRY(below_create(temp_dir_current(), file->name, RECORD_MODE, NULL, FSAL_O_RDWR,
                         &file->handle));
    TRY(reserved_mark(directory, mark, file->handle));
    TRY(below_open(file->handle, &open));
    TRY(below_write(&open, 0, bytes));
    TRY(below_sync(file->handle));
    return below_check_writes(&open);
}

int whole_file_write(struct whole_file *file, struct handle *directory, const char *mark,
                     struct span bytes, bool may_borrow)
{
    struct disk *disk = journal_disk(journal_current());
    uint64_t number;
    WITH_GATE(journal_gate(journal_current()));

    TRY(random_fill(&number, sizeof number));
    text_hex(&number, sizeof number, file->name);
    int result = may_borrow || disk_keep_spare(disk) ? fill(file, directory, mark, bytes) : -ENOSPC;

    if (result != -ENOSPC || !may_borrow)
        return result;
    disk_borrow_spare(disk);
    result = fill(file, directory, mark, bytes);
    disk_return_spare(disk);
    return result;
}

int whole_file_install(struct whole_file *file, struct handle *directory, const char *name)
{
    AS_SERVER;

    TRY(below_rename(file->handle, temp_dir_current(), file->name, directory, name));
    handle_release(TAKE(file->handle));
    return journal_sync_xattrs(journal_current());
}

void whole_file_clear(struct whole_file *file)
{
    AS_SERVER;

    if (file->handle && below_unlink(temp_dir_current(), file->name, file->handle) < 0)
        LogWarn(COMPONENT_FSAL, "cannot remove " TEMP_DIR_NAME "/%s; the next start will",
                file->name);
    handle_release(file->handle);
}
