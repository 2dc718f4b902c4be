/* rtnfs doctor: runs the checks in order, and reports them. */
#include "cli/command.h"
#include "cli/doctor/checks.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/output.h"
#include "common/text.h"

#include <stdio.h>
#include <string.h>

enum {
    TIMEOUT_S = 6, /* the client gives a silent address 5, if the host has a second one */
    TIMEOUT_MAX_S = 3600,
    ESCAPED_BYTES = 4 * sizeof(struct fault),
};

/* Scripts know these names. */
static const struct check {
    const char *name;
    doctor_check *run;
    const char *needs; /* an earlier check, without which this one would only fail too */
    bool is_local;     /* it has no time-out, since it may be waiting for a person */
} checks[] = {
    {"fuse", check_fuse, NULL, true},
    {"name", check_name, NULL, false},
    {"ports", check_ports, "name", false},
    {"clock", check_clock, "ports", false},
    {"ticket", check_ticket, "ports", false},
    {"rt-privacy", check_rt_privacy, "ticket", false},
    {"xattrs", check_xattrs, "rt-privacy", false},
    {"volume", check_volume, "xattrs", false},
    {"key", check_key, "volume", true},
    {"policy", check_policy, "rt-privacy", false},
};

struct report {
    json_t *rows; /* for --json, or NULL */
    const char *first_failure;
    const char *obstacles[COUNT_OF(checks)]; /* the failed check that each is, or waits for */
};

static const char *obstacle_to(const struct report *report, const struct check *check)
{
    for (size_t i = 0; check->needs && i < COUNT_OF(checks); i++)
        if (strcmp(checks[i].name, check->needs) == 0)
            return report->obstacles[i];
    return NULL;
}

/* A fault's text is the cause, and then the remedy. It may quote the server, so it is escaped. */
static int add_row(struct report *report, const char *name, int result, const char *text)
{
    const char *status = result < 0 ? "failed" : result ? "not checked" : "ok";
    char detail[ESCAPED_BYTES];

    text_escape(text, detail, sizeof detail);
    char *remedy = result < 0 ? strstr(detail, "; ") : NULL;
    if (remedy) {
        *remedy = '\0';
        remedy += strlen("; ");
    }
    if (report->rows)
        return json_array_append_new(report->rows,
                                     json_pack("{ss ss ss ss?}", "name", name, "status", status,
                                               "detail", detail, "remedy", remedy))
                   ? -ENOMEM
                   : 0;
    printf("%-10s  %-11s  %s\n", name, result < 0 ? "FAILED" : status, detail);
    (void)fflush(stdout);
    return 0;
}

/* Fills the fault with the first check that fails, and goes on. */
static int run_check(struct diagnosis *diagnosis, size_t index, struct report *report,
                     struct fault *fault)
{
    const struct check *check = &checks[index];
    const char *obstacle = report->obstacles[index] = obstacle_to(report, check);
    struct fault found = {0};
    int result;

    if (obstacle)
        result = diagnosis_conclude(diagnosis, NOT_CHECKED, "mend %s first", obstacle);
    else if (check->is_local)
        result = check->run(diagnosis, &found);
    else
        result = diagnosis_run_bounded(diagnosis, check->run, &found);
    if (result >= 0)
        return add_row(report, check->name, result, diagnosis->detail);
    if (found.kind == FAULT_NONE)
        fault_set(&found, FAULT_OTHER, "%s; try again", strerror(-result));
    report->obstacles[index] = check->name;
    if (!report->first_failure) {
        report->first_failure = check->name;
        fault_set(fault, found.kind, "%s: %s", check->name, found.text);
    }
    return add_row(report, check->name, result, found.text);
}

static int examine(const struct mount_options *options, unsigned timeout_s, bool as_json,
                   struct fault *fault)
{
    AUTO(diagnosis_free) struct diagnosis *diagnosis = diagnosis_new(options, timeout_s);
    AUTO(json_decref) json_t *rows = json_array();
    struct report report = {.rows = as_json ? rows : NULL};

    if (!diagnosis || !rows)
        return -ENOMEM;
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        TRY(run_check(diagnosis, i, &report, fault));
    if (as_json) {
        AUTO(json_decref)
        json_t *whole =
            json_pack("{ss? sO}", "first_failure", report.first_failure, "checks", rows);

        if (!whole)
            return -ENOMEM;
        output_print_json(whole);
        (void)fflush(stdout);
    }
    return report.first_failure ? -ECANCELED : 0;
}

int command_doctor(int argc, char **argv, struct fault *fault)
{
    SCOPED(share_clear) struct share share = {0};
    struct mount_options options = {.share = &share, .port_only = true};
    const char *timeout = NULL;
    uint64_t timeout_s = TIMEOUT_S;
    bool as_json = false;
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&options),
        PORT_OPTIONS(&options),
        {"timeout", .value = "SECONDS", .text = &timeout,
         .help = "how long each step may wait for an answer (default 6)"},
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        "doctor", "SHARE",
        "Checks all that a mount of SHARE needs, and says how to mend the first thing that fails.",
        specs,
        .details = "It checks FUSE, the host's name, ports, clock, ticket, rt-privacy, xattrs, "
                   "volume,\nkey and policy service, and changes nothing."};

    TRY(options_parse(&usage, argc, argv, &share.text, fault));
    if (timeout && text_number(timeout, 1, TIMEOUT_MAX_S, &timeout_s) < 0)
        return FAIL(fault, FAULT_USAGE, "--timeout cannot be '%.100s'; give 1 to %d seconds",
                    timeout, TIMEOUT_MAX_S);
    TRY(mount_options_finish(&options, fault));
    TRY(share_guard_process(fault));
    TRY(share_load_profile(&share, fault));
    return examine(&options, timeout_s, as_json, fault);
}
