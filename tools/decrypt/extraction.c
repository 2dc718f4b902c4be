#include "tools/decrypt/extraction.h"

#include "common/text.h"
#include "format/stage.h"
#include "tools/decrypt/attributes.h"
#include "tools/decrypt/leaf.h"
#include "tools/decrypt/outdated.h"

#include <fcntl.h>
#include <limits.h>

#define RESCUED_PREFIX "lost+found."

struct found *found_new(struct extraction *work, struct found *directory, const char *name)
{
    struct found *found = (struct found *)(directory ? walker_child(&directory->node, name)
                                                     : walker_root(&work->walker, name));

    if (found)
        found->stored = (struct stored)STORED_CLOSED;
    return found;
}

void found_release(struct found *found)
{
    walker_release(&found->node);
}

static struct found *parent_of(const struct found *found)
{
    return (struct found *)found->node.parent;
}

static void clear(void *work, struct walker_node *node)
{
    struct found *found = (struct found *)node;

    (void)work;
    stored_close(&found->stored);
    entries_clear(&found->entries);
    dir_names_clear(&found->names);
}

void extraction_close(struct extraction *work)
{
    report_move_to(&work->report, NULL);
    walker_close(&work->walker);
    quarantines_close(&work->quarantines);
    descent_close(&work->from);
    descent_close(&work->to);
    close_scoped(&work->staging);
    logged_clear(&work->copy.log);
    edition_release_scoped(&work->copy.published);
    if (work->copy.ledger)
        ledger_close(work->copy.ledger);
}

/* Leaves only what can lead to its children. */
static void drop_version(struct found *found)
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

bool extraction_check_freshness(struct extraction *work, struct found *found)
{
    const struct version *version = found->stored.view.version;
    const bool is_retired =
        freshness_judge_epoch(work->copy.env.keyring, version, NULL, INT64_MAX) < 0;
    const bool outdated = !outdated_check(&work->copy, &work->report, &found->stored);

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
    extraction_check_freshness(work, found);
    int result = stored_load_extensions(&found->stored);
    if (result == 0)
        return 0;
    found->damaged |= is_damage(result);
    found->partial = true;
    return report_bad_source(&work->report, result, "its list of xattrs and link target");
}

int extraction_open(struct extraction *work, struct copy_node parent, struct entry *entry,
                    struct found *out)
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
    entry->is_displaced =
        result == 0 || (out->stored.source.node.is_directory && !S_ISDIR(entry->type));
    drop_version(out);
    return 0;
}

int extraction_open_directory(struct extraction *work, struct found *directory)
{
    struct stored *stored = &directory->stored;
    int result = descent_enter(&work->from, stored->source.node.fd);

    directory->id = stored->source.node.id;
    if (result == 0 && stored->view.version)
        result = entries_read(stored, &directory->entries);
    copy_source_close(&stored->source);
    directory->incomplete =
        !stored->view.version || directory->entries.damaged || directory->entries.unread;
    return result;
}

struct copy_node extraction_here(const struct extraction *work, const struct found *directory)
{
    return (struct copy_node){descent_fd(&work->from), true, directory->id};
}

void extraction_report_entries(struct extraction *work, const struct found *directory)
{
    if (directory->entries.unread)
        report_finding(&work->report, DECRYPT_UNREADABLE, "some of the names in it: %s",
                       strerror(EIO));
    if (!directory->entries.damaged)
        return;
    report_finding(&work->report, DECRYPT_DAMAGED, "some of the names in it are lost");
    note_log(work, directory->stored.view.version->object_id);
}

/*
 * A catalog could lead to one directory by any number of ways, so it gives the id from there. The
 * copy's own directories have no cycle, and where a torn copy has an object below itself, each may
 * hold what the other lacks. So the object's id would not do.
 */
static int enter(struct found *directory)
{
    const int64_t id[WALKER_ID_BYTES / sizeof(int64_t)] = {directory->stored.source.node.id};

    return walker_enter(&directory->node, *id ? (const uint8_t *)id : NULL);
}

static int read_directory(struct extraction *work, struct found *directory)
{
    TRY(extraction_open_directory(work, directory));
    extraction_report_entries(work, directory);
    return 0;
}

static int begin_directory(struct extraction *work, struct found *found)
{
    const int parent = descent_fd(&work->to);
    const int entered = enter(found);

    if (entered == -ELOOP) {
        report_finding(&work->report, DECRYPT_DAMAGED, "the snapshot has it in another place too");
        return 0;
    }
    TRY(entered);
    if (mkdirat(parent, found->node.name, 0700)) {
        found->node.abandoned = true;
        return report_not_kept(&work->report, -errno, "the directory and all in it");
    }
    AUTO_CLOSE int made = directory_open_at(parent, found->node.name);
    TRY(made);
    TRY(descent_enter(&work->to, made));
    return read_directory(work, found);
}

/* Writes a leaf, or begins a directory. */
static int extract_found(struct extraction *work, struct found *found)
{
    const struct copy_node node = found->stored.source.node;

    if (found->stored.view.version)
        TRY(examine(work, found));
    if (node.is_directory)
        return node.fd < 0 || faccessat(node.fd, ".", X_OK, AT_EACCESS) == 0
                   ? begin_directory(work, found)
                   : 0;
    if (!found->stored.view.version)
        return 0;
    return leaf_extract(&(struct leaf){&work->report, work->staging, &found->stored, found->damaged,
                                       found->partial, descent_fd(&work->to), found->node.name,
                                       &parent_of(found)->entries});
}

static int extract_entry(struct extraction *work, struct found *found)
{
    const uint64_t *damaged = &work->report.totals->findings[DECRYPT_DAMAGED];
    const uint64_t before = *damaged;

    TRY(extraction_open(work, extraction_here(work, parent_of(found)), found->entry, found));
    parent_of(found)->incomplete |= *damaged > before;
    if (!found->entry->is_displaced)
        TRY(extract_found(work, found));
    if (*damaged > before)
        note_log(work, found->entry->id);
    return 0;
}

static int rescue(struct extraction *work, struct found *found)
{
    int result = stored_open(&work->copy, found->stored_in, found->stored_name, &found->stored);

    if (result == 0) {
        report_finding(&work->report, DECRYPT_RESCUED, "%s", found->why_rescued);
    } else {
        /* If an entry led here, that has been reported. */
        if (is_own_failure(result) ||
            !entries_by_stored(&parent_of(found)->entries, found->stored_name))
            TRY(report_bad_source(&work->report, result, "its header"));
        drop_version(found);
    }
    return extract_found(work, found);
}

static int visit(void *context, struct walker_node *node)
{
    struct found *found = (struct found *)node;
    struct extraction *work = context;

    report_move_to(&work->report, node);
    TRY(found->entry ? extract_entry(work, found) : rescue(work, found));
    report_progress(&work->report);
    return 0;
}

static int child_for_entry(struct extraction *work, struct found *directory, struct entry *entry,
                           struct walker_node **out)
{
    struct found *child = found_new(work, directory, entry->name);

    if (!child)
        return -ENOMEM;
    child->entry = entry;
    *out = &child->node;
    return 0;
}

static int child_to_rescue(struct extraction *work, struct found *directory,
                           struct copy_node stored_in, const char *stored_name, const char *why,
                           struct walker_node **out)
{
    char stem[sizeof RESCUED_PREFIX + NAME_MAX];
    char name[256];

    TRY(text_format(stem, sizeof stem, RESCUED_PREFIX "%s", stored_name));
    entries_spare_name(&directory->entries, descent_fd(&work->to), stem, "", name);
    struct found *child = found_new(work, directory, name);

    if (!child)
        return -ENOMEM;
    child->stored_name = stored_name;
    child->stored_in = stored_in;
    child->why_rescued = why;
    *out = &child->node;
    return 0;
}

/* Something in the copy that no entry accounts for. */
static const char *next_stray(struct found *directory)
{
    for (const char *name; (name = dir_names_next(&directory->names));) {
        const struct entry *entry = entries_by_stored(&directory->entries, name);

        if (entry ? entry->is_displaced
                  : strncmp(name, RESERVED_NAME_PREFIX, strlen(RESERVED_NAME_PREFIX)) != 0)
            return name;
    }
    return NULL;
}

/* After the strays of the volume's root comes what a repair was holding. */
static int next_to_rescue(struct extraction *work, struct found *directory,
                          struct walker_node **child)
{
    const bool wanted = directory->incomplete || work->report.settings->strays;
    const bool is_root = !parent_of(directory);
    const struct copy_node here = extraction_here(work, directory);
    const char *name;

    while ((name = next_stray(directory))) {
        if (is_root && strcmp(name, QUARANTINE_NAME) == 0)
            TRY(quarantines_open(&work->quarantines, &work->report, here));
        else if (wanted && is_stored_name(name))
            return child_to_rescue(work, directory, here, name, "its name is unknown", child);
        else
            report_finding(&work->report, DECRYPT_IGNORED, "the copy also has %s there", name);
    }
    if (is_root)
        TRY(quarantines_next_held(&work->quarantines, &work->report, &name));
    return name ? child_to_rescue(work, directory, work->quarantines.current, name,
                                  "an unfinished repair was holding it", child)
                : 0;
}

static int next(void *context, struct walker_node *node, struct walker_node **child)
{
    struct found *directory = (struct found *)node;
    struct extraction *work = context;

    report_move_to(&work->report, node);
    if (!directory->entries_done) {
        directory->last_entry = entries_next(&directory->entries, directory->last_entry);
        if (directory->last_entry)
            return child_for_entry(work, directory, directory->last_entry, child);
        directory->entries_done = true;
        int result = work->copy.tree->list(work->copy.tree, extraction_here(work, directory),
                                           &directory->names);
        if (result < 0)
            TRY(report_bad_source(&work->report, result, "its stored directory"));
    }
    return next_to_rescue(work, directory, child);
}

static int remove_staging(struct extraction *work)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    TRY(dir_names_read(work->staging, &names));
    for (const char *name; (name = dir_names_next(&names));)
        if (unlinkat(work->staging, name, 0))
            return -errno;
    return unlinkat(descent_fd(&work->to), work->staging_name, AT_REMOVEDIR) ? -errno : 0;
}

/* Its attributes come last, since they may shut us out and adding a child changes its times. */
static int leave(void *context, struct walker_node *node)
{
    struct stored *stored = &((struct found *)node)->stored;
    struct extraction *work = context;
    AUTO_CLOSE int made = directory_open_at(descent_fd(&work->to), ".");

    TRY(made);
    if (work->to.depth == 1)
        TRY(remove_staging(work));
    TRY(descent_leave(&work->to));
    TRY(descent_leave(&work->from));
    if (stored->view.version)
        TRY(attributes_restore(&work->report, (struct target){.fd = made}, stored));
    work->report.totals->directories++;
    report_progress(&work->report);
    return 0;
}

const struct walker_ops extraction_ops = {sizeof(struct found), next, visit, leave, clear};

int extraction_walk(struct extraction *work, struct found *top)
{
    if (top->stored.view.version)
        TRY(examine(work, top));
    TRY(enter(top));
    TRY(read_directory(work, top));
    return walker_run(&work->walker);
}

int extraction_take_one(struct extraction *work, struct found *directory, struct entry *entry)
{
    AUTO(walker_release) struct walker_node *leaf = NULL;

    TRY(child_for_entry(work, directory, entry, &leaf));
    TRY(visit(work, leaf));
    return remove_staging(work);
}
