#include "tools/decrypt/report.h"

#include "tools/decrypt/stored.h"

#include <stdarg.h>
#include <stdio.h>

int report_enter(struct report *report, const char *name)
{
    const size_t length = report->length + 1 + strlen(name);

    if (length >= report->capacity) {
        char *path = realloc(report->path, 2 * length);

        if (!path)
            return -ENOMEM;
        report->path = path;
        report->capacity = 2 * length;
    }
    report->path[report->length] = '/';
    memcpy(report->path + report->length + 1, name, length - report->length);
    report->length = length;
    return 0;
}

void report_leave(struct report *report)
{
    while (report->length && report->path[--report->length] != '/')
        continue;
    if (report->path)
        report->path[report->length] = '\0';
}

const char *report_path(const struct report *report)
{
    return report->length ? report->path : "/";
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
