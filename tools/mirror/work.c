#include "tools/mirror/work.h"

int work_result(int result)
{
    if (result == 0 || result == -ENOMEM || result == -ETIMEDOUT)
        return result;
    return result == -EACCES ? SERVER_DENIED : result == -ESTALE ? SERVER_LOST : SERVER_FAILED;
}

int work_note_locked(struct work *work, enum mirror_finding finding, const struct spot *spot,
                     const char *detail)
{
    TRY(database_run(work->folder->index, "INSERT OR IGNORE INTO findings VALUES (?1, ?2, ?3, ?4)",
                     VALUES(value_number(finding), value_of_key(&spot->directory),
                            value_of_name(spot->name), value_text(detail))));
    return 0;
}

int work_note(struct work *work, enum mirror_finding finding, const struct spot *spot,
              const char *detail)
{
    WITH_LOCK(&work->folder->lock);

    return work_note_locked(work, finding, spot, detail);
}
