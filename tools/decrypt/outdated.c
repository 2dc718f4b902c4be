#include "tools/decrypt/outdated.h"

#include "client-module/ledger/volumes.h"
#include "client-module/published/head.h"
#include "common/files.h"

static void give_up_ledger(struct copy *copy, struct report *report, struct fault fault)
{
    report->totals->ledger_failed = true;
    report_finding(report, DECRYPT_UNREADABLE, "its age is not checked: %.*s",
                   (int)strcspn(fault.text, ";"), fault.text);
    if (copy->ledger)
        ledger_close(TAKE(copy->ledger));
}

static bool check_verdict(struct report *report, enum verdict verdict, const char *what)
{
    if (verdict == VERDICT_SOUND)
        return true;
    report_finding(report, DECRYPT_OUTDATED, "this machine has seen %s of %s",
                   verdict == VERDICT_ROLLBACK ? "a later state" : "another history", what);
    return false;
}

void outdated_open_ledger(struct copy *copy, struct report *report, struct span record)
{
    struct ledger_record_order found = {LEDGER_SAME, 0, 0};
    struct fault fault = {FAULT_OTHER, "out of memory"};

    if (ledger_open_existing(keyring_facts(copy->env.keyring).volume_id, &copy->ledger, &fault) <
            0 ||
        (copy->ledger && ledger_compare_record(copy->ledger, record, &found, &fault) < 0))
        give_up_ledger(copy, report, fault);
    else
        check_verdict(report, freshness_of_order(found.order), "the volume record");
}

/* The buffer has SEGMENT_BYTES_MAX, which is more than an index. */
static int read_file(int folder, const char *name, uint8_t *buffer, struct span *out)
{
    AUTO_CLOSE int fd = file_open_regular(folder, name);
    const int result = fd < 0 ? fd : fd_read_all(fd, buffer, SEGMENT_BYTES_MAX, &out->size);

    out->data = buffer;
    return result == -EFBIG ? VERDICT_DAMAGED : result;
}

static int read_published(const struct copy *copy, const struct decrypt_input *input,
                          struct edition **out)
{
    AUTO_CLOSE int folder = decrypt_input_open_ledger(input);
    AUTO_FREE uint8_t *buffer = malloc(SEGMENT_BYTES_MAX);
    struct span bytes = {0};
    int result = !buffer      ? -ENOMEM
                 : folder < 0 ? folder
                              : read_file(folder, PUBLISHED_INDEX_NAME, buffer, &bytes);

    TRY(result == -ENOENT ? 0 : result);
    TRY(edition_parse(result == -ENOENT ? span_of(NULL, 0) : bytes, out));
    TRY(edition_authenticate(*out, copy->env.keyring));
    for (unsigned i = 0; i < (*out)->index.segment_count; i++) {
        const struct segment_name *segment = &(*out)->index.segments[i];
        char name[SEGMENT_NAME_BYTES];

        segment_spell(segment->digest, name);
        TRY(read_file(folder, name, buffer, &bytes));
        TRY(segment_new(segment, bytes, -1, &(*out)->segments[i]));
    }
    return edition_complete(*out);
}

static void report_behind(struct report *report, const char *text)
{
    report->totals->behind_published = true;
    report_finding(report, DECRYPT_OUTDATED, "%s", text);
}

int outdated_open_published(struct copy *copy, struct report *report,
                            const struct decrypt_input *input, struct fault *fault)
{
    const struct decrypt_settings *settings = report->settings;
    AUTO(edition_release) struct edition *edition = NULL;
    struct volume_head head;

    if (settings->no_ledger && !settings->head)
        return 0;
    const int result = read_published(copy, input, &edition);

    if (is_own_failure(result))
        return result;
    if (settings->head && result < 0)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the copy's published ledger is damaged or does not match its record, so the "
                    "head cannot be checked; take another copy, or leave --head out");
    if (settings->head) {
        TRY(head_parse(settings->head, &head, fault));
        TRY(head_check(&head, keyring_facts(copy->env.keyring).volume_id, &edition->index, fault));
    }
    const struct record_summary record = keyring_summary(copy->env.keyring);

    if (result == 0 && !settings->no_ledger && !input->is_record_later &&
        edition_judge_record(edition, &record) < 0)
        report_behind(report,
                      "the volume record was made after a published ledger that the copy lacks");
    if (result == VERDICT_ROLLBACK || result == VERDICT_FORK)
        report_behind(report, "the published ledger was made under a later volume record");
    else if (result < 0)
        return report_bad_source(report, result == -ENOENT ? VERDICT_DAMAGED : result,
                                 "the published ledger");
    else if (!settings->no_ledger)
        copy->published = TAKE(edition);
    return 0;
}

static bool check_published(struct copy *copy, struct report *report,
                            const struct ledger_entry *seen, struct ledger_head head)
{
    struct published_entry entry;

    if (edition_find(copy->published, seen->id, &entry) < 0 ||
        memcmp(entry.digest, seen->digest, sizeof entry.digest) == 0)
        return true;
    const enum verdict verdict = freshness_judge_published(&entry, seen);
    const bool is_later = freshness_judge_head(&copy->published->index, head) != VERDICT_SOUND;

    if (is_later && report->settings->snapshot) {
        report_behind(report, "its writer had read a published ledger that the snapshot lacks, so "
                              "it may be in a later state");
        return false;
    }
    if (is_later && !copy->is_past_published) {
        copy->is_past_published = true;
        report_behind(report,
                      "its writer had read a published ledger that the copy lacks, so other "
                      "files may be older than they were by then");
    }
    if (verdict != VERDICT_SOUND)
        report_behind(report, verdict == VERDICT_ROLLBACK
                                  ? "the published ledger has a later state of it"
                                  : "the published ledger has another history of it");
    return verdict == VERDICT_SOUND;
}

bool outdated_check(struct copy *copy, struct report *report, const struct stored *stored)
{
    const struct version *version = stored->view.version;
    const struct ledger_entry seen = freshness_entry(version);
    struct ledger_entry held;

    if (stored->logged && stored->logged->generation > version->generation) {
        report->totals->behind_log = true;
        report_finding(report, DECRYPT_OUTDATED, "the server's log has a later state");
        return false;
    }
    if (copy->ledger && ledger_recall(copy->ledger, version->object_id, &held) < 0)
        give_up_ledger(copy, report, ledger_trouble(copy->ledger));
    return (!copy->ledger || check_verdict(report, freshness_judge(&held, &seen), "it")) &&
           (!copy->published || check_published(copy, report, &seen, version->head));
}
