#include "ganesha-fsal/rights/places.h"

#include "common/text.h"
#include "ganesha-fsal/below_xattr.h"

#define PLACES_KEY "rtnfs.places"

enum {
    VALUE_BYTES_MAX = 280, /* what the longest header leaves of an ext4 inode's room */
};

static int decode(struct reader *in, struct file_place *out)
{
    uint8_t size;

    TRY(reader_u8(in, &size));
    if (size > sizeof out->directory.bytes)
        return -EBADMSG;
    out->directory.size = size;
    TRY(reader_copy(in, out->directory.bytes, size));
    return reader_name(in, out->name);
}

/* Leaves out what does not fit. */
static void encode(const struct file_place *place, struct writer *out)
{
    if (out->size + 2 + place->directory.size + strlen(place->name) > VALUE_BYTES_MAX)
        return;
    writer_u8(out, place->directory.size);
    writer_copy(out, place->directory.bytes, place->directory.size);
    writer_name(out, place->name);
}

int places_read(struct handle *file, struct places *out)
{
    struct xattr_value stored;
    const int result = below_xattr_get(file, PLACES_KEY, &stored);
    struct reader in = reader_of(span_of(stored.bytes, result < 0 ? 0 : stored.size));

    out->count = 0;
    while (out->count < PLACES_MAX && decode(&in, &out->items[out->count]) == 0)
        out->count++;
    return result == -ENODATA ? 0 : result;
}

int place_of(struct handle *directory, const char *name, struct file_place *out)
{
    TRY(below_wire(directory, &out->directory));
    return text_format(out->name, sizeof out->name, "%s", name);
}

static bool place_equal(const struct file_place *a, const struct file_place *b)
{
    return span_equal(wire_span(&a->directory), wire_span(&b->directory)) &&
           strcmp(a->name, b->name) == 0;
}

bool places_include(const struct places *places, const struct file_place *place)
{
    for (unsigned i = 0; i < places->count; i++)
        if (place_equal(&places->items[i], place))
            return true;
    return false;
}

int place_find(const struct file_place *place, const struct handle *file, struct handle **directory)
{
    AUTO(handle_release) struct handle *holder = NULL;
    AUTO(handle_release) struct handle *found = NULL;
    int result = below_find(wire_span(&place->directory), &holder);

    *directory = NULL;
    if (result == 0 && file)
        result = below_lookup(holder, place->name, NULL, &found);
    if (result == 0 && (!file || handle_same(found, file)))
        *directory = TAKE(holder);
    /* A copy of an export has the handles of another file system. */
    return result == -EAGAIN || result == -ENOMEM ? result : 0;
}

int places_begin(struct handle *file, const struct file_place *place)
{
    uint8_t bytes[VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    encode(place, &value);
    return below_xattr_set(file, PLACES_KEY, writer_span(&value), SETXATTR4_CREATE);
}

static int drop_stale(struct handle *file, const struct file_place *coming, struct places *places)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < places->count; i++) {
        AUTO(handle_release) struct handle *directory = NULL;

        TRY(place_find(&places->items[i], file, &directory));
        if (directory && !place_equal(&places->items[i], coming))
            places->items[kept++] = places->items[i];
    }
    places->count = kept;
    return 0;
}

int places_add(struct handle *file, const struct file_place *place, bool is_needed)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    uint8_t bytes[VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct places old;
    WITH_LOCK(&lock);

    TRY(places_read(file, &old));
    TRY(drop_stale(file, place, &old));
    if (old.count == PLACES_MAX && !is_needed)
        return 0;
    encode(place, &value);
    if (!value.size)
        return -ENAMETOOLONG;
    for (unsigned i = old.count == PLACES_MAX; i < old.count; i++)
        encode(&old.items[i], &value);
    return below_xattr_set(file, PLACES_KEY, writer_span(&value), SETXATTR4_EITHER);
}
