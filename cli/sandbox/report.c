#include "cli/sandbox/report.h"

#include "cli/verify_report.h"
#include "tools/verify/wording.h"

static const char *const kinds[] = {
    [CHANGE_REMOVED] = "removed",
    [CHANGE_ADDED] = "added",
    [CHANGE_MODIFIED] = "modified",
    [CHANGE_ATTRIBUTES] = "attributes",
};

static int print_json(FILE *to, const struct change_list *changes)
{
    AUTO(json_decref) json_t *report = json_pack("{s[]}", "changes");

    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];
        json_t *item =
            json_pack("{sssb}", "kind", kinds[change->kind], "directory", change->is_directory);

        if (json_array_append_new(json_object_get(report, "changes"), item))
            return -ENOMEM;
        TRY(report_set_path(item, "path", "path_hex", change->path));
    }
    if (json_dumpf(report, to, JSON_INDENT(2)) && !ferror(to))
        return -ENOMEM;
    fputc('\n', to);
    return 0;
}

static void print_lines(FILE *to, const struct change_list *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];

        fprintf(to, "%-10s", kinds[change->kind]);
        wording_print(to, "", " ", change->path);
        fputs(change->is_directory && change->path[1] ? "/\n" : "\n", to);
    }
    if (isatty(fileno(to)))
        fputs(changes->count ? "rtnfs: these changes were thrown away\n"
                             : "rtnfs: nothing in the volume was changed\n",
              to);
}

int sandbox_report(FILE *to, const struct change_list *changes, bool as_json)
{
    if (as_json)
        TRY(print_json(to, changes));
    else
        print_lines(to, changes);
    return fflush(to) ? -errno : ferror(to) ? -EIO : 0;
}
