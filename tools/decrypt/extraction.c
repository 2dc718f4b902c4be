#include "tools/decrypt/extraction.h"

#include "common/text.h"
#include "format/stage.h"
#include "tools/decrypt/age.h"
#include "tools/decrypt/attributes.h"
#include "tools/decrypt/leaf.h"

#include <fcntl.h>
#include <limits.h>
#include <utlist.h>

#define RESCUED_PREFIX "lost+found."

void found_close(struct found *found)
{
    stored_close(&found->stored);
}

static void drop_level(struct extraction *work)
{
    struct level *level = work->levels;

    work->levels = level->next;
    stored_close(&level->stored);
    entries_clear(&level->entries);
    dir_names_clear(&level->names);
    free(level);
}

void extraction_close(struct extraction *work)
{
    while (work->levels)
        drop_level(work);
    attics_close(&work->attics);
    descent_close(&work->from);
    descent_close(&work->to);
    close_scoped(&work->staging);
    logged_clear(&work->copy.log);
    if (work->copy.ledger)
        ledger_close(work->copy.ledger);
    free(work->report.path);
}

/* Leaves only what can lead to its children. */
static void disown(struct found *found)
{
    if (found->stored.view.version)
        version_release(TAKE(found->stored.view.version));
    found->damaged = true;
}

static void note_log(struct extraction *work, const uint8_t *id)
{
    work->report.totals->log_would_help |=
        !work->log_is_bad && logged_find(&work->copy.log, id) != NULL;
}

bool extraction_check_age(struct extraction *work, struct found *found)
{
    const struct version *version = found->stored.view.version;
    const bool is_retired =
        freshness_judge_epoch(work->copy.env.keyring, version, NULL, INT64_MAX) < 0;
    const bool outdated = !age_check(&work->copy, &work->report, version);

    if (outdated && work->report.totals->behind_log)
        note_log(work, version->object_id);
    if (is_retired) {
        report_finding(
            &work->report, DECRYPT_DAMAGED,
            "it is sealed under a retired key epoch, so a former member may have made it");
        found->damaged = true;
    }
    return !outdated && !is_retired;
}

/* Reports all that is amiss with an authentic header. */
static int examine(struct extraction *work, struct found *found)
{
    extraction_check_age(work, found);
    int result = stored_load_extensions(&found->stored);
    if (result == 0)
        return 0;
    found->damaged |= is_damage(result);
    found->partial = true;
    return report_bad_source(&work->report, result, "its list of xattrs and link target");
}

int extraction_open(struct extraction *work, int parent, struct entry *entry, struct found *out)
{
    int result = stored_open(&work->copy, parent, entry->stored, &out->stored);
    const struct version *version = out->stored.view.version;

    if (result < 0) {
        TRY(report_bad_source(&work->report, result, "its header"));
    } else if (!version_is(version, (struct expected){entry->id, .type = entry->type})) {
        report_finding(&work->report, DECRYPT_DAMAGED, "another object is stored in its place");
    } else {
        return 0;
    }
    /* Nothing may appear under this name that the name did not lead to. */
    entry->usurped = result == 0 || (out->stored.source.directory >= 0 && !S_ISDIR(entry->type));
    disown(out);
    return 0;
}

int extraction_enter(struct extraction *work, struct found *found)
{
    struct level *level = calloc(1, sizeof *level);

    if (!level)
        return -ENOMEM;
    level->stored = found->stored;
    found->stored = (struct stored)STORED_CLOSED;
    LL_PREPEND(work->levels, level);
    int result = descent_enter(&work->from, level->stored.source.directory);
    if (result == 0 && level->stored.view.version)
        result = entries_read(&level->stored, &level->entries);
    copy_source_close(&level->stored.source);
    level->incomplete =
        !level->stored.view.version || level->entries.damaged || level->entries.unread;
    return result;
}

void extraction_report_entries(struct extraction *work)
{
    if (work->levels->entries.unread)
        report_finding(&work->report, DECRYPT_UNREADABLE, "some of the names in it: %s",
                       strerror(EIO));
    if (!work->levels->entries.damaged)
        return;
    report_finding(&work->report, DECRYPT_DAMAGED, "some of the names in it are lost");
    note_log(work, work->levels->stored.view.version->object_id);
}

static int begin_directory(struct extraction *work, struct found *found, const char *name)
{
    const int parent = descent_fd(&work->to);

    if (mkdirat(parent, name, 0700))
        return report_not_kept(&work->report, -errno, "the directory and all in it");
    AUTO_CLOSE int made = directory_open_at(parent, name);
    TRY(made);
    TRY(descent_enter(&work->to, made));
    TRY(extraction_enter(work, found));
    extraction_report_entries(work);
    return 0;
}

/* Writes a leaf, or begins a directory. */
static int extract_found(struct extraction *work, struct found *found, const char *name)
{
    const int directory = found->stored.source.directory;

    if (found->stored.view.version)
        TRY(examine(work, found));
    if (directory >= 0 && faccessat(directory, ".", X_OK, AT_EACCESS) == 0)
        return begin_directory(work, found, name);
    if (!found->stored.view.version)
        return 0;
    return leaf_extract(&(struct leaf){&work->report, work->staging, &found->stored, found->damaged,
                                       found->partial, descent_fd(&work->to), name,
                                       &work->levels->entries});
}

int extraction_take(struct extraction *work, struct entry *entry)
{
    SCOPED(found_close) struct found found = {.stored = STORED_CLOSED};
    const uint64_t *damaged = &work->report.totals->findings[DECRYPT_DAMAGED];
    const uint64_t before = *damaged;

    TRY(report_enter(&work->report, entry->name));
    TRY(extraction_open(work, descent_fd(&work->from), entry, &found));
    work->levels->incomplete |= *damaged > before;
    if (!entry->usurped)
        TRY(extract_found(work, &found, entry->name));
    if (*damaged > before)
        note_log(work, entry->id);
    return 0;
}

static int rescue(struct extraction *work, int parent, const char *stored_name, const char *why)
{
    SCOPED(found_close) struct found found = {.stored = STORED_CLOSED};
    char stem[sizeof RESCUED_PREFIX + NAME_MAX];
    char name[256];

    TRY(text_format(stem, sizeof stem, RESCUED_PREFIX "%s", stored_name));
    entries_spare_name(&work->levels->entries, descent_fd(&work->to), stem, "", name);
    TRY(report_enter(&work->report, name));
    int result = stored_open(&work->copy, parent, stored_name, &found.stored);
    if (result == 0) {
        report_finding(&work->report, DECRYPT_RESCUED, "%s", why);
    } else {
        /* If an entry led here, that has been reported. */
        if (is_own_failure(result) || !entries_by_stored(&work->levels->entries, stored_name))
            TRY(report_bad_source(&work->report, result, "its header"));
        disown(&found);
    }
    return extract_found(work, &found, name);
}

/* Something in the copy that no entry accounts for. */
static int extract_stray(struct extraction *work, const char *stored_name)
{
    const bool wanted = work->levels->incomplete || work->report.settings->strays;
    const int parent = descent_fd(&work->from);

    if (!work->levels->next && strcmp(stored_name, ATTIC_NAME) == 0)
        return attics_open(&work->attics, &work->report, parent);
    if (wanted && is_stored_name(stored_name))
        return rescue(work, parent, stored_name, "its name is unknown");
    report_finding(&work->report, DECRYPT_IGNORED, "the copy also has %s there", stored_name);
    return 0;
}

static const char *next_stray(struct level *level)
{
    for (const char *name; (name = dir_names_next(&level->names));) {
        const struct entry *entry = entries_by_stored(&level->entries, name);

        if (entry ? entry->usurped
                  : strncmp(name, RESERVED_NAME_PREFIX, strlen(RESERVED_NAME_PREFIX)) != 0)
            return name;
    }
    return NULL;
}

int extraction_remove_staging(struct extraction *work)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    TRY(dir_names_read(work->staging, &names));
    for (const char *name; (name = dir_names_next(&names));)
        if (unlinkat(work->staging, name, 0))
            return -errno;
    return unlinkat(descent_fd(&work->to), work->staging_name, AT_REMOVEDIR) ? -errno : 0;
}

/* Its attributes come last, since they may shut us out and adding a child changes its times. */
static int end_directory(struct extraction *work)
{
    AUTO_CLOSE int made = directory_open_at(descent_fd(&work->to), ".");

    TRY(made);
    if (work->to.depth == 1)
        TRY(extraction_remove_staging(work));
    TRY(descent_leave(&work->to));
    TRY(descent_leave(&work->from));
    if (work->levels->stored.view.version)
        TRY(attributes_restore(&work->report, (struct target){.fd = made}, &work->levels->stored));
    work->report.totals->directories++;
    drop_level(work);
    return 0;
}

static int step(struct extraction *work)
{
    struct level *level = work->levels;

    if (!level->entries_done) {
        level->entry = entries_next(&level->entries, level->entry);
        if (level->entry)
            return extraction_take(work, level->entry);
        level->entries_done = true;
        int result = dir_names_read(descent_fd(&work->from), &level->names);
        if (result < 0)
            TRY(report_bad_source(&work->report, result, "its stored directory"));
    }
    const char *stray = next_stray(level);
    if (stray)
        return extract_stray(work, stray);
    if (!level->next)
        TRY(attics_next_held(&work->attics, &work->report, &stray));
    return stray ? rescue(work, work->attics.attic, stray, "an unfinished repair was holding it")
                 : end_directory(work);
}

int extraction_walk(struct extraction *work, struct found *top)
{
    if (top->stored.view.version)
        TRY(examine(work, top));
    TRY(extraction_enter(work, top));
    extraction_report_entries(work);
    while (work->to.depth) {
        const size_t depth = work->to.depth;
        const size_t length = work->report.length;

        TRY(step(work));
        if (work->to.depth < depth || (work->to.depth == depth && work->report.length > length))
            report_leave(&work->report);
        report_progress(&work->report);
    }
    return 0;
}
