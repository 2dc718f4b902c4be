#include "tools/decrypt/decrypt.h"

#include "common/files.h"
#include "common/text.h"
#include "keymgmt/record.h"
#include "tools/decrypt/extraction.h"
#include "tools/decrypt/outdated.h"

#include <fcntl.h>
#include <sys/xattr.h>

static const char *log_trouble(int result)
{
    return result == VERDICT_DAMAGED || result == -EMEDIUMTYPE ? "it is damaged, or no log"
           : result == VERDICT_NEWER_FORMAT ? "it is from a later version of rtnfs"
                                            : strerror(-result);
}

static int read_log(struct extraction *work, int root, struct fault *fault)
{
    const char *path = work->report.settings->log;
    const struct volume_facts facts = keyring_facts(work->copy.env.keyring);
    AUTO_CLOSE int fd =
        path ? file_open_regular(AT_FDCWD, path) : file_open_regular(root, "../../journal/log");
    int result = fd < 0 ? fd : logged_read(fd, facts.volume_id, &work->copy.log);

    work->copy.use_log = path != NULL;
    if (result == 0)
        return 0;
    if (path)
        return FAIL(fault, FAULT_OTHER, "cannot use the log %.400s: %s; try without --log", path,
                    log_trouble(result));
    if (is_own_failure(result))
        return result;
    work->log_is_bad = true;
    if (fd == -ENOENT || fd == -ENOTDIR)
        return 0;
    report_finding(&work->report,
                   result == -EACCES || result == -EPERM ? DECRYPT_DENIED
                   : is_damage(result)                   ? DECRYPT_DAMAGED
                                                         : DECRYPT_UNREADABLE,
                   "the last writes may be missing, since the server's journal/log cannot be "
                   "used: %s",
                   log_trouble(result));
    return 0;
}

static int open_root(struct extraction *work, const struct decrypt_input *input, struct found *out,
                     struct fault *fault)
{
    struct entry entry = {".", .type = S_IFDIR};

    if (input->is_record_bad)
        report_finding(&work->report, DECRYPT_DAMAGED,
                       "the snapshot's " VOLUME_RECORD_NAME
                       " cannot be used, so the live one stands in");
    if (decrypt_input_is_neglected(input))
        report_finding(
            &work->report, DECRYPT_DAMAGED,
            "the server had found its snapshots damaged and stopped saving for them, so any "
            "file may be in a later state");
    TRY(read_log(work, input->root, fault));
    TRY(outdated_open_published(&work->copy, &work->report, input, fault));
    memcpy(entry.id, keyring_facts(work->copy.env.keyring).root_id, OBJECT_ID_BYTES);
    return extraction_open(work, (struct copy_node){.fd = input->root}, &entry, out);
}

/* Of a search that stops at what the findings have told of. */
static enum fault_kind kind_of(const struct decrypt_totals *totals)
{
    if (totals->findings[DECRYPT_DAMAGED] || totals->findings[DECRYPT_OUTDATED])
        return FAULT_INTEGRITY;
    return totals->findings[DECRYPT_UNREADABLE] ? FAULT_OTHER : FAULT_DENIED;
}

static int refuse_search(struct report *report, const char *name, struct fault *fault)
{
    const uint64_t *found = report->totals->findings;

    return FAIL(fault, kind_of(report->totals),
                "%.400s %s, and '%s' cannot be found in it; decrypt that directory",
                report_path(report),
                found[DECRYPT_DAMAGED]    ? "is damaged"
                : found[DECRYPT_OUTDATED] ? "is out of date"
                                          : "cannot be read",
                name);
}

/* Moves *at down to the subtree. If that is no directory, it stops above it and sets *leaf. */
static int find_subtree(struct extraction *work, struct found **at, struct entry **leaf,
                        struct fault *fault)
{
    const char *subtree = work->report.settings->subtree;
    AUTO_FREE char *path = strdup(subtree ? subtree : "");

    if (!path)
        return -ENOMEM;
    for (char *rest = path, *name; (name = strsep(&rest, "/"));) {
        if (!*name || strcmp(name, ".") == 0)
            continue;
        struct found *found = *at;
        struct entry *entry = NULL;
        if (!*leaf) {
            const bool sound =
                !found->stored.view.version || extraction_check_freshness(work, found);

            TRY(extraction_open_directory(work, found));
            found->incomplete |= !sound;
            entry = entries_by_name(&found->entries, name);
        }
        if (!entry && !*leaf && found->incomplete) {
            extraction_report_entries(work, found);
            return refuse_search(&work->report, name, fault);
        }
        if (!entry)
            return FAIL(fault, FAULT_OTHER, "the %s has no %.400s; check the path",
                        work->report.settings->snapshot ? "snapshot" : "volume", subtree);
        if (!S_ISDIR(entry->type)) {
            *leaf = entry;
            continue;
        }
        found = found_new(work, found, name);
        if (!found)
            return -ENOMEM;
        found_release(*at);
        *at = found;
        report_move_to(&work->report, &found->node);
        TRY(extraction_open(work, extraction_here(work, (struct found *)found->node.parent), entry,
                            found));
        if (!found->stored.source.node.is_directory || entry->is_displaced)
            return FAIL(fault, kind_of(work->report.totals),
                        "%.400s cannot be opened; decrypt its parent", report_path(&work->report));
    }
    return 0;
}

static int open_destination(struct extraction *work, struct fault *fault)
{
    const char *path = work->report.settings->destination;
    AUTO_CLOSE int fd = directory_claim(path);
    uint64_t random;

    if (fd < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot decrypt into %.400s: %s; name a new or empty folder", path,
                    strerror(-fd));
    /* Or else everything would inherit them. */
    fremovexattr(fd, "system.posix_acl_default");
    fremovexattr(fd, "system.posix_acl_access");
    TRY(random_fill(&random, sizeof random));
    text_hex(&random, sizeof random, stpcpy(work->staging_name, STAGING_PREFIX));
    if (mkdirat(fd, work->staging_name, 0700))
        return -errno;
    work->staging = directory_open_at(fd, work->staging_name);
    TRY(work->staging);
    return descent_enter(&work->to, fd);
}

static int extract_all(struct extraction *work, const struct decrypt_input *input,
                       struct fault *fault)
{
    AUTO(found_release) struct found *found = found_new(work, NULL, "");
    struct entry *leaf = NULL;

    if (!found)
        return -ENOMEM;
    TRY(open_root(work, input, found, fault));
    TRY(find_subtree(work, &found, &leaf, fault));
    TRY(open_destination(work, fault));
    TRY(leaf ? extraction_take_one(work, found, leaf) : extraction_walk(work, found));
    return syncfs(work->staging) ? -errno : 0;
}

int decrypt_extract(const struct decrypt_settings *settings, const struct decrypt_input *input,
                    const struct keyring *keyring, struct decrypt_totals *totals,
                    struct fault *fault)
{
    SCOPED(extraction_close)
    struct extraction work = {
        .copy = {input->tree, .env.keyring = keyring},
        .report = {.settings = settings, .totals = totals},
        .walker = WALKER(.ops = &extraction_ops, &work, .enters_once = true),
        .quarantines = QUARANTINES_IN(input->tree),
        .staging = -1,
    };

    *totals = (struct decrypt_totals){0};
    if (!settings->no_ledger && !settings->snapshot)
        outdated_open_ledger(&work.copy, &work.report, span_of(input->record, input->record_size));
    int result = extract_all(&work, input, fault);
    if (result < 0 && result != -ECANCELED)
        return FAIL(
            fault, FAULT_OTHER,
            "stopped at %.400s: %s; %.400s is incomplete, so mend that and use a new folder",
            report_path(&work.report), strerror(-result), settings->destination);
    return result;
}
