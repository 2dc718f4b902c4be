#include "policy/daemon/export.h"

#include "common/text.h"
#include "format/listing.h"
#include "policy/daemon/files.h"

#include <string.h>

/* The first release did not note a file's volume. A key tells nothing to those of another. */
int export_keys(struct call *call)
{
    const json_int_t from = json_integer_value(json_object_get(call->request, "from"));
    AUTO(database_done) sqlite3_stmt *row = NULL;
    size_t page_bytes = 0;
    int more;

    if (!call->volume_id)
        return call_malformed(call);
    TRY(database_query(call->service->database,
                       "SELECT id, key FROM files LEFT JOIN volumes ON file = id WHERE id >= ?1"
                       " AND ranges AND length(key) = 32 AND coalesce(volume, ?2) = ?2 ORDER BY id",
                       VALUES(value_number(from), value_blob(call->volume_id, VOLUME_ID_BYTES)),
                       &row));
    while ((more = database_next(row)) > 0 && page_bytes < PAGE_BYTES) {
        char key[2 * sizeof(struct object_key) + 1];

        text_hex(sqlite3_column_blob(row, 1), sizeof(struct object_key), key);
        TRY(call_add_item(call, json_string(key), &page_bytes));
    }
    if (more <= 0)
        return more;
    return json_object_set_new(call->reply, "next", json_integer(sqlite3_column_int64(row, 0)))
               ? -ENOMEM
               : 0;
}

/* Returns 1 once the page is full. */
static int add_ranges(struct call *call, const struct file *file, json_int_t place, json_int_t from,
                      size_t *page_bytes)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    int more;

    TRY(database_query(call->service->database,
                       "SELECT first, owner, offer, acl FROM ranges WHERE file = ?1 AND first >= ?2"
                       " ORDER BY first",
                       VALUES(value_number(file->id), value_number(from)), &row));
    while ((more = database_next(row)) > 0) {
        const json_int_t first = sqlite3_column_int64(row, 0);
        const char *acl = database_text(row, 3);

        if (*page_bytes >= PAGE_BYTES)
            return json_object_set_new(call->reply, "next", json_pack("[II]", place, first))
                       ? -ENOMEM
                       : 1;
        TRY(call_add_item(call,
                          json_pack("[I[Is?s?o]]", place, first, database_text(row, 1),
                                    database_text(row, 2),
                                    acl ? json_loads(acl, 0, NULL) : json_null()),
                          page_bytes));
    }
    return more;
}

int export_ranges(struct call *call)
{
    json_int_t place = 0;
    json_int_t first = 0;
    size_t page_bytes = 0;
    json_t *files;
    int is_full = 0;

    if (!call->volume_id ||
        json_unpack(call->request, "{sos?[II]}", "files", &files, "from", &place, &first) ||
        place < 0)
        return call_malformed(call);
    for (; !is_full && (size_t)place < json_array_size(files); place++, first = 0) {
        const char *object, *creator;
        struct file file;

        memcpy(file.identity.volume_id, call->volume_id, VOLUME_ID_BYTES);
        if (json_unpack(json_array_get(files, place), "[ss!]", &object, &creator) ||
            text_unhex(object, file.identity.object_id, OBJECT_ID_BYTES) < 0 ||
            text_format(file.identity.principal, sizeof file.identity.principal, "%s", creator) < 0)
            return call_malformed(call);
        TRY(file_find(call->service->database, &file));
        TRY(is_full = add_ranges(call, &file, place, first, &page_bytes));
    }
    return 0;
}
