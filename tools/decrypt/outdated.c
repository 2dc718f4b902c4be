#include "tools/decrypt/outdated.h"

#include "client-module/ledger/volumes.h"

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

bool outdated_check(struct copy *copy, struct report *report, const struct version *version)
{
    const struct logged_object *logged = logged_find(&copy->log, version->object_id);
    const struct ledger_entry seen = freshness_entry(version);
    struct ledger_entry held;

    if (logged && logged->generation > version->generation) {
        report->totals->behind_log = true;
        report_finding(report, DECRYPT_OUTDATED, "the server's log has a later state");
        return false;
    }
    if (copy->ledger && ledger_recall(copy->ledger, version->object_id, &held) < 0)
        give_up_ledger(copy, report, ledger_trouble(copy->ledger));
    return !copy->ledger || check_verdict(report, freshness_judge(&held, &seen), "it");
}
