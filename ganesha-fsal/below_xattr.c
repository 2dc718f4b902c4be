/* FSAL_VFS has only the methods that are older than RFC 8276. */
#include "ganesha-fsal/below_xattr.h"

#include "common/text.h"

#define PREFIX "user."

/* FSAL_VFS would open anything to reach its xattrs, even a device. */
static int stored_name(const struct handle *handle, const char *key, char out[XATTR_NAME_SIZE])
{
    if (handle->base.type != REGULAR_FILE && handle->base.type != DIRECTORY)
        return -ENODATA;
    return text_format(out, XATTR_NAME_SIZE, PREFIX "%s", key);
}

int below_xattr_get(struct handle *handle, const char *key, struct xattr_value *out)
{
    char name[XATTR_NAME_SIZE];

    TRY(stored_name(handle, key, name));
    TRY(result_of(CALL_BELOW(handle, getextattr_value_by_name, name, out->bytes, sizeof out->bytes,
                             &out->size)));
    if (out->size && bytes_are_zero(out->bytes, out->size))
        out->size--;
    return 0;
}

static int store(struct handle *handle, const char *name, struct span value, bool create)
{
    static const uint8_t zeros[XATTR_VALUE_BYTES_MAX + 1];

    /* FSAL_VFS stores an empty value as one NUL, so every run of NULs is stored one longer. */
    if (value.size < sizeof zeros && (!value.size || bytes_are_zero(value.data, value.size)))
        value = span_of(zeros, value.size + 1);
    return result_of(
        CALL_BELOW(handle, setextattr_value, name, (void *)value.data, value.size, create));
}

int below_xattr_set(struct handle *handle, const char *key, struct span value,
                    setxattr_option4 option)
{
    char name[XATTR_NAME_SIZE];
    int result;
    bool create = option == SETXATTR4_CREATE;

    TRY(stored_name(handle, key, name));
    /* FSAL_VFS must be told whether the key exists, which can change between two tries. */
    do {
        result = store(handle, name, value, create);
        create = !create;
    } while (option == SETXATTR4_EITHER && (result == -ENODATA || result == -EEXIST));
    return result;
}

int below_xattr_remove(struct handle *handle, const char *key)
{
    char name[XATTR_NAME_SIZE];

    TRY(stored_name(handle, key, name));
    return result_of(CALL_BELOW(handle, remove_extattr_by_name, name));
}

int below_xattr_list(struct handle *handle, xattr_visitor *visit, void *argument)
{
    fsal_xattrent_t entries[32];
    unsigned cookie = XATTR_RW_COOKIE;
    int at_end = handle->base.type != REGULAR_FILE && handle->base.type != DIRECTORY;

    while (!at_end) {
        unsigned count = 0;

        TRY(result_of(CALL_BELOW(handle, list_ext_attrs, cookie, entries, COUNT_OF(entries), &count,
                                 &at_end)));
        for (unsigned i = 0; i < count; i++) {
            if (strncmp(entries[i].xattr_name, PREFIX, strlen(PREFIX)) == 0)
                visit(entries[i].xattr_name + strlen(PREFIX), argument);
            cookie = entries[i].xattr_cookie;
        }
    }
    return 0;
}
