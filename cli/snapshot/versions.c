/* rtnfs versions: lists the distinct versions that a path has had. */
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/snapshot/located.h"
#include "cli/verify_report.h"
#include "client-module/daemon/task.h"
#include "client-module/volume/standing.h"
#include "common/pool.h"
#include "common/text.h"
#include "tools/restore/attributes.h"
#include "tools/restore/place.h"

#include <fcntl.h>
#include <string.h>

enum {
    THREADS_MAX = 96 /* for all that the default schedule keeps */
};

/* The path in one snapshot, or now. */
struct sighting {
    const struct snapshot *snapshot; /* NULL for now */
    int result;
    struct stat stat;
    struct file_state state;
    char writer[256];
};

struct search {
    const struct located *located;
    struct sighting *all; /* the oldest first, and now last */
    size_t count;
};

static int read_writer(struct target target, char out[256])
{
    uint8_t value[3 * 256];
    const int size = target_get_xattr(target, STANDING_WHO_XATTR, value, sizeof value);

    TRY(size);
    struct reader in = reader_of(span_of(value, size));

    for (int field = 0; field < 3; field++)
        TRY(reader_name(&in, out));
    return 0;
}

/* Another client may have just changed any name on the way. */
static int refresh_path(const struct located *located)
{
    const char *inside = located->inside;

    TRY(place_doubt(located->root, &(int64_t){0}));
    for (const char *end = inside; *end;) {
        SCOPED(place_close) struct file_place place = PLACE_NONE;

        end = strchrnul(end + 1, '/');
        AUTO_FREE char *part = strndup(inside, end - inside);

        TRY(part ? place_open(located->root, part, &place) : -ENOMEM);
        place_refresh(&place);
    }
    return 0;
}

static int look(const struct located *located, struct sighting *sighting)
{
    AUTO_CLOSE int top =
        sighting->snapshot ? located_open_snapshot(located, sighting->snapshot) : -1;
    SCOPED(place_close) struct file_place place = PLACE_NONE;

    TRY(sighting->snapshot ? top : refresh_path(located));
    TRY(place_open(sighting->snapshot ? top : located->root, located->inside, &place));
    TRY(target_stat(place_target(&place), &sighting->stat));
    TRY(file_state_read(place_target(&place), &sighting->state));
    if (read_writer(place_target(&place), sighting->writer) < 0)
        *sighting->writer = '\0';
    return 0;
}

static void look_at_one(void *context, size_t index)
{
    const struct search *search = context;
    const int result = look(search->located, &search->all[index]);

    search->all[index].result = result == -ENOTDIR || result == -ESTALE ? -ENOENT : result;
}

/* A rekey replaces the blocks, and leaves the times alone. */
static bool is_same_version(const struct sighting *a, const struct sighting *b)
{
    return file_state_same_blocks(&a->state, &b->state) ||
           (file_state_same_object(&a->state, &b->state) &&
            a->state.oldest_epoch != b->state.oldest_epoch && a->stat.st_size == b->stat.st_size &&
            times_are_equal(a->stat.st_mtim, b->stat.st_mtim) &&
            times_are_equal(a->stat.st_ctim, b->stat.st_ctim));
}

static const char *type_of(mode_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "symlink"
                           : "special";
}

static json_t *version_of(const struct sighting *first)
{
    return json_pack("{sns[]sbsbsssIsIso}", "snapshot", "snapshots", "live", false, "deleted",
                     false, "type", type_of(first->stat.st_mode), "time",
                     (json_int_t)first->stat.st_mtime, "size", (json_int_t)first->stat.st_size,
                     "writer", *first->writer ? task_text(first->writer) : json_null());
}

static int add_sighting(json_t *version, const struct sighting *sighting)
{
    if (!sighting->snapshot)
        return json_object_set_new(version, "live", json_true()) ? -ENOMEM : 0;
    AUTO(json_decref) json_t *name = json_string(sighting->snapshot->name);
    const bool is_best = sighting->snapshot->kind != SNAPSHOT_TEMPORARY ||
                         json_is_null(json_object_get(version, "snapshot"));

    return (is_best && json_object_set(version, "snapshot", name)) ||
                   json_array_append(json_object_get(version, "snapshots"), name)
               ? -ENOMEM
               : 0;
}

static int collect(const struct search *search, json_t *versions, json_t *unreadable)
{
    const struct sighting *last = NULL;
    json_t *version = NULL;

    for (const struct sighting *each = search->all; each < search->all + search->count; each++) {
        int failed = 0;

        if (each->result == -ENOENT) {
            failed = version && json_object_set_new(version, "deleted", json_true());
            last = NULL;
        } else if (each->result < 0) {
            failed = json_array_append_new(unreadable,
                                           json_pack("{ss?ss}", "snapshot",
                                                     each->snapshot ? each->snapshot->name : NULL,
                                                     "error", strerror(-each->result)));
        } else {
            if (!last || !is_same_version(last, each)) {
                version = version_of(each);
                TRY(json_array_append_new(versions, version) ? -ENOMEM : 0);
            }
            failed = add_sighting(version, each);
            last = each;
        }
        TRY(failed ? -ENOMEM : 0);
    }
    return 0;
}

static const char *name_of(const json_t *version)
{
    return json_string_value(json_object_get(version, "snapshot")) ?: "-";
}

static void print_versions(const json_t *versions)
{
    int width = (int)strlen("SNAPSHOT");

    for (size_t i = 0; i < json_array_size(versions); i++)
        if ((int)strlen(name_of(json_array_get(versions, i))) > width)
            width = (int)strlen(name_of(json_array_get(versions, i)));
    printf("%-*s  %-25s  %10s  %s\n", width, "SNAPSHOT", "MODIFIED", "SIZE", "WRITER");
    for (size_t i = 0; i < json_array_size(versions); i++) {
        const json_t *version = json_array_get(versions, i);
        const char *type = json_string_value(json_object_get(version, "type"));
        const json_int_t bytes = json_integer_value(json_object_get(version, "size"));
        struct short_text size = text_of_size(bytes);

        if (bytes < 1024)
            (void)snprintf(size.text, sizeof size.text, "%lld B", bytes);
        printf("%-*s  %-25s  %10s  ", width, name_of(version),
               text_of_time(json_integer_value(json_object_get(version, "time"))).text,
               strcmp(type, "file") == 0 ? size.text : type);
        output_print_name(json_object_get(version, "writer"));
        puts(json_is_true(json_object_get(version, "live"))      ? "  (now)"
             : json_is_true(json_object_get(version, "deleted")) ? "  (then deleted)"
                                                                 : "");
    }
}

static int explain(const struct search *search, size_t unreadable, struct fault *fault)
{
    const struct sighting *first = search->all;

    while (first->result == 0 || first->result == -ENOENT)
        first++;
    return FAIL(fault, located_fault_kind(-first->result),
                "the list may lack versions, since %zu of %zu places could not be looked at, the "
                "first being %s%s: %s; %s",
                unreadable, search->count, first->snapshot ? "snapshot " : "the live volume",
                first->snapshot ? first->snapshot->name : "", strerror(-first->result),
                first->result == -EACCES ? "ask the file's owner" : "see 'rtnfs status'");
}

static int report(const struct search *search, bool as_json, struct fault *fault)
{
    AUTO(json_decref) json_t *all = json_pack("{s[]s[]}", "versions", "unreadable");
    json_t *versions = json_object_get(all, "versions");
    json_t *unreadable = json_object_get(all, "unreadable");

    TRY(all ? collect(search, versions, unreadable) : -ENOMEM);
    TRY(report_set_path(all, "path", "path_hex", search->located->path));
    if (as_json)
        output_print_json(all);
    else if (json_array_size(versions))
        print_versions(versions);
    if (json_array_size(unreadable))
        return explain(search, json_array_size(unreadable), fault);
    if (!json_array_size(versions))
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is neither there now nor in any snapshot; check the path, which must "
                    "lead through no symbolic link",
                    search->located->path);
    return 0;
}

int command_versions(int argc, char **argv, struct fault *fault)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};
    SCOPED(located_close) struct located located = LOCATED_NONE;
    const char *path;
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "versions",
        .arguments = "PATH",
        .summary = "Lists the distinct versions of a file, in the snapshots and now.",
        .options = specs,
        .details =
            "PATH may have been deleted. Each line names the last snapshot with that version,\n"
            "for 'rtnfs restore PATH --from NAME'.",
    };

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(located_find(path, &located, fault));
    TRY(keeper_list(&located.mounted.keeper, &list, fault));
    TRY(list.count ? located_check_folder(&located, fault) : 0);
    AUTO_FREE struct sighting *all = calloc(list.count + 1, sizeof *all);
    struct search search = {&located, all, 0};

    if (!all)
        return -ENOMEM;
    for (size_t i = 0; i < list.count; i++)
        if (!list.items[i].is_foreign)
            all[search.count++].snapshot = &list.items[i];
    pool_each(++search.count, THREADS_MAX, look_at_one, &search);
    return report(&search, as_json, fault);
}
