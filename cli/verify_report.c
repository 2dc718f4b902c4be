#include "cli/verify_report.h"

#include "client-module/volume/alarms.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/verify/wording.h"

#include <inttypes.h>
#include <string.h>

#define ERASE_LINE "\r\033[K"

enum {
    PROGRESS_OBJECTS = 64
};

static void log_over_progress(enum log_level level, const char *line)
{
    (void)level;
    (void)fprintf(stderr, ERASE_LINE "rtnfs: %s\n", line);
}

int report_open(struct report *report, bool as_json)
{
    if (isatty(STDERR_FILENO))
        log_set_sink(log_over_progress);
    if (!as_json)
        return 0;
    report->findings = json_array();
    report->repairs = json_array();
    return report->findings && report->repairs ? 0 : -ENOMEM;
}

void report_close(struct report *report)
{
    json_decref(report->findings);
    json_decref(report->repairs);
}

void report_erase_progress(void)
{
    if (isatty(STDERR_FILENO))
        (void)fputs(ERASE_LINE, stderr);
}

static void print_totals(FILE *to, const struct verify_totals *totals)
{
    (void)fprintf(to, "%" PRIu64 " directories, %" PRIu64 " files, %" PRIu64 " bytes",
                  totals->directories, totals->files, totals->bytes);
}

static void show_totals(void *context, const struct verify_totals *totals)
{
    (void)context;
    report_erase_progress();
    print_totals(stderr, totals);
}

static void show_objects(void *context, uint64_t objects)
{
    (void)context;
    if (objects % PROGRESS_OBJECTS == 1)
        (void)fprintf(stderr, ERASE_LINE "repairing: %" PRIu64 " objects", objects);
}

static json_t *text_or_null(const char *text)
{
    AUTO_FREE char *escaped = text ? wording_escape(text) : NULL;

    return text ? json_string(escaped) : json_null();
}

int report_set_path(json_t *object, const char *key, const char *hex_key, const char *path)
{
    AUTO_FREE char *hex = NULL;

    if (json_object_set_new(object, key, text_or_null(path)) < 0)
        return -ENOMEM;
    if (!path || strcmp(json_string_value(json_object_get(object, key)), path) == 0)
        return 0;
    hex = malloc(2 * strlen(path) + 1);
    if (hex)
        text_hex(path, strlen(path), hex);
    return json_object_set_new(object, hex_key, json_string(hex));
}

static json_t *ranges_of(const struct stretches *ranges)
{
    AUTO(json_decref) json_t *list = json_array();

    for (size_t i = 0; i < ranges->count; i++)
        if (json_array_append_new(list,
                                  json_pack("{sIsI}", "first", (json_int_t)ranges->all[i].first,
                                            "last", (json_int_t)ranges->all[i].end - 1)) < 0)
            return NULL;
    return TAKE(list);
}

static void show_finding(void *context, enum verify_finding finding, const char *path,
                         const struct stretches *ranges)
{
    static const char *const kinds[] = {[VERIFY_DAMAGED] = "damaged",
                                        [VERIFY_DENIED] = "denied",
                                        [VERIFY_SEALED] = "sealed",
                                        [VERIFY_UNCHECKED] = "unchecked"};
    struct report *report = context;
    struct alarm alarm;
    bool explained = finding == VERIFY_DAMAGED && volume_alarm_find(report->store, path, &alarm);
    bool went_back = explained && alarm.kind == ALARM_ROLLBACK;
    const char *kind = went_back ? "rolled-back" : kinds[finding];

    report->rollbacks += went_back;
    if (report->findings) {
        json_t *item = json_pack("{sssoso}", "kind", kind, "ranges", ranges_of(ranges), "reason",
                                 text_or_null(explained ? alarm.reason : NULL));

        report->lacks_memory |= json_array_append_new(report->findings, item) < 0 ||
                                report_set_path(item, "path", "path_hex", path) < 0;
        return;
    }
    report_erase_progress();
    wording_print_ranges(stdout, kind, path, ranges);
    if (!ranges->count) {
        wording_print(stdout, kind, ": ", path);
        putchar('\n');
    }
    (void)fflush(stdout);
}

static json_t *losses_of(const struct repair_event *event)
{
    AUTO(json_decref) json_t *list = json_array();

    for (unsigned loss = 0; loss < LOSS_KINDS; loss++)
        if ((event->losses & (1U << loss)) &&
            json_array_append_new(list, json_string(repair_loss_name(loss))) < 0)
            return NULL;
    return TAKE(list);
}

static void show_repair(void *context, const struct repair_event *event)
{
    struct report *report = context;
    json_t *item;

    ++*(event->action == REPAIR_LEFT ? &report->left : &report->changes);
    report->losses += event->lost.count || event->losses;
    report->failures += event->server_failed;
    if (!report->repairs) {
        report_erase_progress();
        repair_event_print(stdout, event);
        (void)fflush(stdout);
        return;
    }
    item = json_pack("{sssososo}", "action", repair_action_name(event->action), "lost_ranges",
                     ranges_of(&event->lost), "lost", losses_of(event), "reason",
                     text_or_null(event->reason));
    report->lacks_memory |= json_array_append_new(report->repairs, item) < 0 ||
                            report_set_path(item, "path", "path_hex", event->path) < 0 ||
                            report_set_path(item, "saved_as", "saved_as_hex", event->saved_as) < 0;
}

struct verify_observer report_verify_observer(struct report *report)
{
    return (struct verify_observer){show_finding, isatty(STDERR_FILENO) ? show_totals : NULL,
                                    report};
}

struct repair_observer report_repair_observer(struct report *report)
{
    return (struct repair_observer){show_repair, isatty(STDERR_FILENO) ? show_objects : NULL,
                                    report};
}

static int print_json(const struct report *report, const struct fault *failure)
{
    const struct verify_totals *totals = &report->totals;
    AUTO(json_decref)
    json_t *all =
        json_pack("{sbsosIsIsIsOsOsIsIsI}", "complete", report->complete, "error",
                  text_or_null(failure ? failure->text : NULL), "directories",
                  (json_int_t)totals->directories, "files", (json_int_t)totals->files, "bytes",
                  (json_int_t)totals->bytes, "findings", report->findings, "repairs",
                  report->repairs, "forgotten", (json_int_t)report->forgotten, "discarded",
                  (json_int_t)report->discarded, "held", (json_int_t)report->held);

    if (!all || report->lacks_memory)
        return -ENOMEM;
    (void)json_dumpf(all, stdout, JSON_INDENT(2) | JSON_SORT_KEYS);
    putchar('\n');
    return 0;
}

int report_finish(const struct report *report, const struct fault *failure)
{
    if (report->findings)
        return print_json(report, failure);
    if (report->discarded)
        printf("Discarded %" PRIu64 " originals.\n", report->discarded);
    if (failure && !report->is_sound)
        return 0;
    printf(report->changes ? "Repaired. No damage is left in " : "No damage in ");
    print_totals(stdout, &report->totals);
    printf(".\n");
    return 0;
}
