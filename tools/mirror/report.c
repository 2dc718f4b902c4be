#include "tools/mirror/report.h"

#include "common/text.h"
#include "tools/mirror/check.h"

#include <fcntl.h>
#include <stdio.h>

static int add_plain(void *index, const uint8_t stored[NAME_HASH_BYTES],
                     const struct dir_entry *entry)
{
    return database_run(index, "REPLACE INTO plain VALUES (?1, ?2)",
                        VALUES(value_of_name(stored), value_text(entry->name)));
}

/* Each directory has a name key of its own, so one table serves them all. Returns 1 if it is there.
 */
static int print_known(struct database *index, const char *stored, FILE *to)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    uint8_t name[NAME_HASH_BYTES];

    TRY(text_unhex(stored, name, sizeof name));
    TRY(database_query(index, "SELECT text FROM plain WHERE name = ?1", VALUES(value_of_name(name)),
                       &row));
    const int found = database_next(row);

    if (found > 0)
        (void)fputs(database_text(row, 0), to);
    return found;
}

static int read_names(struct work *work, struct object_key directory)
{
    const struct check check = {work->settings->keyring, true, false, add_plain,
                                work->folder->index};
    AUTO(body_free)
    struct body *body =
        body_new(mirror_folder_open_body(work->folder, directory, NEW_TREE, true, O_RDONLY));

    TRY(body ? body_load(body) : -ENOMEM);
    return check_body(&check, body);
}

static void print_name(struct work *work, struct object_key directory, const char *stored, FILE *to)
{
    struct database *index = work->folder->index;

    (void)fputc('/', to);
    if (!work->totals->is_replaced || !work->settings->keyring ||
        (print_known(index, stored, to) <= 0 &&
         (read_names(work, directory) < 0 || print_known(index, stored, to) <= 0)))
        (void)fputs(stored, to);
}

static int spell_path(struct work *work, const struct spot *spot, char **out)
{
    SCOPED(way_clear) struct way way = {0};
    char name[2 * NAME_HASH_BYTES + 1];
    size_t size;

    if (index_find_way(work->folder->index, spot->directory, NEW_TREE, &way) < 0)
        way_clear(&way);
    FILE *to = open_memstream(out, &size);

    if (!to)
        return -ENOMEM;
    for (size_t at = way.count; at--;)
        print_name(work, at + 1 < way.count ? way.steps[at + 1].key : ROOT_KEY, way.steps[at].name,
                   to);
    text_hex(spot->name, sizeof spot->name, name);
    if (bytes_are_zero(spot, sizeof *spot))
        (void)fputc('/', to);
    else
        print_name(work, spot->directory, name, to);
    return fclose(to) ? -ENOMEM : 0;
}

static int report_row(sqlite3_stmt *row, void *argument)
{
    struct work *work = argument;
    const enum mirror_finding finding = sqlite3_column_int(row, 2);
    AUTO_FREE char *path = NULL;
    struct spot spot;

    TRY(index_column(row, 0, &spot.directory));
    TRY(index_column(row, 1, spot.name));
    TRY(spell_path(work, &spot, &path));
    work->totals->findings[finding]++;
    work->settings->found(finding, path, database_text(row, 3));
    return 0;
}

int report_findings(struct work *work)
{
    const uint64_t *found = work->totals->findings;

    TRY(index_each(work->folder->index, "SELECT directory, name, kind, detail FROM findings", NULL,
                   report_row, work));
    return found[MIRROR_DAMAGED] || found[MIRROR_ROLLED_BACK];
}

int report_missing(struct work *work)
{
    return index_each(work->folder->index,
                      "SELECT directory, name, ?1, 'you may not read all of it' FROM missing",
                      VALUES(value_number(MIRROR_DENIED)), report_row, work);
}
