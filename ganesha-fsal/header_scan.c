#include "ganesha-fsal/header_scan.h"

#include "format/stage.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/snapshot/catalog.h"

#include <utlist.h>

/* In a volume's root, where repair keeps what it sets aside, in one folder for each principal. */
#define DAMAGED_NAME "00000000000000000000000000000000"

enum {
    MOVES_MAX = 10000, /* or renames could keep a scan going for ever */
};

enum zone {
    IN_VOLUME,
    IN_DAMAGED,
    IN_PRINCIPALS_FOLDER,
};

struct pending {
    struct handle *object;
    enum zone zone;
    struct pending *next;
};

struct header_scan {
    const uint8_t *volume_id;
    struct handle *root;
    header_visitor *inspect;
    void *context;
    enum zone zone; /* of the directory being listed */

    /* Under the lock. */
    struct pending *pending;
    unsigned moves;
    struct header_scan *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct header_scan *scans;

static void push(struct header_scan *scan, struct handle *object, enum zone zone)
{
    struct pending *pending = gsh_malloc(sizeof *pending);

    pending->object = handle_hold(object);
    pending->zone = zone;
    LL_PREPEND(scan->pending, pending);
}

/* Ends the scan when nothing is left, in one step, so that no move goes unseen. */
static struct handle *pop(struct header_scan *scan)
{
    WITH_LOCK(&lock);
    struct pending *pending = scan->pending;

    if (!pending) {
        LL_DELETE(scans, scan);
        return NULL;
    }
    struct handle *object = pending->object;
    scan->zone = pending->zone;
    scan->pending = pending->next;
    gsh_free(pending);
    return object;
}

void header_scan_note_move(const uint8_t volume_id[VOLUME_ID_BYTES], struct handle *object)
{
    WITH_LOCK(&lock);

    for (struct header_scan *scan = scans; scan; scan = scan->next)
        if (memcmp(scan->volume_id, volume_id, VOLUME_ID_BYTES) == 0 && ++scan->moves <= MOVES_MAX)
            push(scan, object, IN_VOLUME);
}

/* No key opens a header that is missing or damaged, so it counts for nothing. */
static int inspect_file(const struct header_scan *scan, struct handle *file)
{
    struct xattr_value stored;
    struct header header;
    struct span sealed;
    int result = below_xattr_get(file, KEY_HEADER, &stored);

    if (result < 0)
        return result == -ENODATA || result == -ESTALE || result == -ENOENT ? 0 : result;
    result = header_decode(span_of(stored.bytes, stored.size), &header, &sealed);
    return result == -EBADMSG ? 0 : scan->inspect(scan->context, result < 0 ? NULL : &header);
}

static int inspect_entry(struct handle *directory, const char *name, struct handle *entry,
                         void *argument)
{
    struct header_scan *scan = argument;
    enum zone zone = IN_VOLUME;

    /* Repair marks with a 1 what is sound, and has yet to be given back. */
    if (scan->zone == IN_PRINCIPALS_FOLDER && *name != '1')
        return 0;
    if (entry->base.type == REGULAR_FILE)
        return scan->zone == IN_DAMAGED ? 0 : inspect_file(scan, entry);
    if (!handle_is_directory(entry) || strcmp(name, HISTORY_NAME) == 0)
        return 0;
    if (scan->zone == IN_DAMAGED)
        zone = IN_PRINCIPALS_FOLDER;
    else if (handle_same(directory, scan->root) && strcmp(name, DAMAGED_NAME) == 0)
        zone = IN_DAMAGED;

    WITH_LOCK(&lock);
    push(scan, entry, zone);
    return 0;
}

static int inspect(struct header_scan *scan, struct handle *object)
{
    SCOPED(lock_set_release) struct lock_set names = {0};
    struct facts facts;

    if (!handle_is_directory(object))
        return inspect_file(scan, object);
    lock_set_share(&names, handle_key(object));
    int result = below_facts(object, &facts);
    if (result == -ESTALE || (result == 0 && !facts.links))
        return 0;
    return below_list(object, inspect_entry, scan);
}

static void begin(struct header_scan *scan)
{
    WITH_LOCK(&lock);

    push(scan, scan->root, IN_VOLUME);
    LL_PREPEND(scans, scan);
}

int header_scan_visit(struct handle *directory, const uint8_t volume_id[VOLUME_ID_BYTES],
                      header_visitor *visit, void *context)
{
    struct header_scan scan = {volume_id, directory, visit, .context = context};
    struct handle *object;
    int result = 0;
    AS_SERVER;

    begin(&scan);
    /* Moves that began before could not tell this scan. */
    epochs_drain(scan.volume_id);
    while ((object = pop(&scan))) {
        if (result == 0)
            result = inspect(&scan, object);
        handle_release(object);
    }
    return result == 0 && scan.moves > MOVES_MAX ? -EBUSY : result;
}

static int require_epoch(void *min_epoch, const struct header *header)
{
    return header && header_oldest_epoch(header) >= *(uint32_t *)min_epoch ? 0 : -EBUSY;
}

int header_scan_check_epochs(struct handle *directory, const struct record_summary *record)
{
    uint32_t min_epoch = record->min_epoch;

    return header_scan_visit(directory, record->volume_id, require_epoch, &min_epoch);
}

struct sealed_files {
    const char *principal;
    uint64_t names;
    uint8_t ids[SEALED_IDS_MAX][OBJECT_ID_BYTES];
    size_t id_count;
    bool has_more;
};

static int count_sealed(void *context, const struct header *header)
{
    struct sealed_files *files = context;

    if (!header || !header->has_sealed_ranges)
        return 0;
    files->names++;
    if (!caller_rights_has_part(header, files->principal))
        return 0;
    if (files->id_count == SEALED_IDS_MAX)
        files->has_more = true;
    else
        memcpy(files->ids[files->id_count++], header->object_id, OBJECT_ID_BYTES);
    return 0;
}

int header_scan_list_sealed(struct handle *directory, const uint8_t volume_id[VOLUME_ID_BYTES],
                            const char *principal, struct writer *out)
{
    struct sealed_files files = {.principal = principal};

    TRY(header_scan_visit(directory, volume_id, count_sealed, &files));
    writer_u64(out, files.names);
    writer_u8(out, files.has_more);
    writer_copy(out, files.ids, files.id_count * OBJECT_ID_BYTES);
    return writer_end(out);
}
