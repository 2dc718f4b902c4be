#include "tools/decrypt/report.h"

#include "tools/decrypt/stored_copy.h"

#include <stdarg.h>
#include <stdio.h>

void report_move_to(struct report *report, struct walker_node *node)
{
    struct walker_node *former = report->node;

    report->node = node ? walker_hold(node) : NULL;
    free(TAKE(report->path));
    if (former)
        walker_release(former);
}

const char *report_path(struct report *report)
{
    if (!report->node)
        return "/";
    if (!report->path)
        report->path = walker_path(report->node);
    return report->path ? report->path : "?";
}

void report_finding(struct report *report, enum decrypt_finding finding, const char *format, ...)
{
    char detail[1024];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    report->totals->findings[finding]++;
    report->settings->found(finding, report_path(report), detail);
}

void report_progress(const struct report *report)
{
    if (report->settings->progress)
        report->settings->progress(report->totals);
}

int report_bad_source(struct report *report, int result, const char *part)
{
    if (is_own_failure(result))
        return result;
    report->totals->record_seems_old |= result == VERDICT_LATER_EPOCH;
    if (result == -EACCES || result == -EPERM)
        report_finding(report, DECRYPT_DENIED, "you may not read it in the copy");
    else if (!is_damage(result))
        report_finding(report, DECRYPT_UNREADABLE, "%s: %s", part, strerror(-result));
    else if (result == -ENOENT)
        report_finding(report, DECRYPT_DAMAGED, "its body is missing");
    else if (result == -EMEDIUMTYPE)
        report_finding(report, DECRYPT_DAMAGED, "something of another type is stored in its place");
    else if (result == -ENODATA)
        report_finding(report, DECRYPT_DAMAGED, "%s is missing", part);
    else if (result == CATALOG_DAMAGED)
        report_finding(report, DECRYPT_DAMAGED,
                       "%s is lost, since the catalog of snapshots is damaged", part);
    else if (result == VERDICT_NEWER_FORMAT)
        report_finding(report, DECRYPT_DAMAGED, "%s has a newer format than this rtnfs can read",
                       part);
    else if (result == VERDICT_LATER_EPOCH)
        report_finding(report, DECRYPT_DAMAGED,
                       "%s names a later key epoch than the copy's " VOLUME_RECORD_NAME " has",
                       part);
    else
        report_finding(report, DECRYPT_DAMAGED, "%s fails verification", part);
    return 0;
}

int report_not_kept(struct report *report, int result, const char *part)
{
    if (result >= 0)
        return 0;
    if (is_own_failure(result) || result == -ENOSPC || result == -EDQUOT || result == -EROFS ||
        result == -EIO)
        return result;
    report_finding(report, DECRYPT_NOT_KEPT, "%s: %s", part, strerror(-result));
    return 0;
}
