/* rtnfs verify: reads a whole volume, and lists what is damaged. */
#include "client-module/verify/verify.h"

#include "cli/command.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/share.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ERASE_LINE "\r\033[K"

enum {
    CACHE_BYTES = 64 << 20,
    ESCAPE_GROWTH = 4,
};

static void log_over_progress(enum log_level level, const char *line)
{
    (void)level;
    (void)fprintf(stderr, ERASE_LINE "rtnfs: %s\n", line);
}

static void print_totals(FILE *to, const struct verify_totals *totals)
{
    (void)fprintf(to, "%" PRIu64 " directories, %" PRIu64 " files, %" PRIu64 " bytes",
                  totals->directories, totals->files, totals->bytes);
}

static void erase_progress(void)
{
    if (isatty(STDERR_FILENO))
        (void)fputs(ERASE_LINE, stderr);
}

static void show_progress(void *context, const struct verify_totals *totals)
{
    (void)context;
    erase_progress();
    print_totals(stderr, totals);
}

static void show_finding(void *context, enum verify_finding finding, const char *path)
{
    size_t capacity = ESCAPE_GROWTH * strlen(path) + 1;
    AUTO_FREE char *escaped = malloc(capacity);

    (void)context;
    if (escaped)
        text_escape(path, escaped, capacity);
    erase_progress();
    printf("%s: %s\n", finding == VERIFY_DAMAGED ? "damaged" : "denied", escaped ? escaped : "?");
    (void)fflush(stdout);
}

static int explain_stop(struct nfs_client *client, int result, struct fault *fault)
{
    struct nfs_status status;

    nfs_client_status(client, &status);
    if (result != -ETIMEDOUT)
        return FAIL(fault, FAULT_OTHER, "the check is incomplete: %s; see the server's log",
                    strerror(-result));
    if (status.last_fault.kind == FAULT_NONE)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the check is incomplete: the server stopped answering; check the network");
    return FAIL(fault, status.last_fault.kind, "the check is incomplete: %.900s",
                status.last_fault.text);
}

static int check(struct store *store, struct fault *fault)
{
    struct verify_observer observer = {.found = show_finding};
    struct verify_totals totals;
    int result;

    if (isatty(STDERR_FILENO)) {
        observer.progress = show_progress;
        log_set_sink(log_over_progress);
    }
    result = verify_store(store, observer, &totals);
    erase_progress();
    if (result < 0)
        return explain_stop(store->client, result, fault);
    if (totals.damaged)
        return FAIL(fault, FAULT_INTEGRITY,
                    "damaged paths: %" PRIu64 "; restore them from a backup", totals.damaged);
    if (totals.denied)
        return FAIL(fault, FAULT_DENIED,
                    "no damage found, but paths that you may not read: %" PRIu64
                    "; have their owners run 'rtnfs verify'",
                    totals.denied);
    printf("No damage in ");
    print_totals(stdout, &totals);
    printf(".\n");
    return 0;
}

static int verify(struct share *share, struct fault *fault)
{
    const struct store_settings settings = {.actimeo_ns = 60 * NS_PER_S,
                                            .cache_bytes = CACHE_BYTES};
    struct keyring *keyring = NULL;
    struct store *store = NULL;
    int result = share_open_volume(share, &settings, &keyring, &store, fault);

    if (result == 0) {
        result = check(store, fault);
        store->ops->free(store);
    }
    keyring_free(keyring);
    return result;
}

int command_verify(int argc, char **argv, struct fault *fault)
{
    SCOPED(share_clear) struct share share = {0};
    struct mount_options options = {.nfs = &share.nfs, .port_only = true};
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&share),
        {"options", 'o', "LIST", "port=N and timeo=TENTHS, as for mount",
         .parse = mount_options_parse, .context = &options},
        {0},
    };
    const struct usage usage = {
        .command = "verify",
        .arguments = "SHARE",
        .summary =
            "Reads and checks all of the volume SHARE, and lists the paths that are damaged.",
        .options = specs,
    };

    TRY(options_parse(&usage, argc, argv, &share.text, fault));
    TRY(share_parse(&share, true, fault));
    TRY(share_connect(&share, fault));
    return verify(&share, fault);
}
