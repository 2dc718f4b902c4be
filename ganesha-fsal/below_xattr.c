/* FSAL_CEPH has only the methods of RFC 8276, and FSAL_VFS only the older ones. */
#include "ganesha-fsal/below_xattr.h"

#include "common/text.h"

#define PREFIX "user."

/* FSAL_VFS would open anything to reach its xattrs, even a device. */
static bool has_xattrs(const struct handle *handle)
{
    return handle->base.type == REGULAR_FILE || handle->base.type == DIRECTORY;
}

static int stored_name(const struct handle *handle, const char *key, char out[XATTR_NAME_SIZE])
{
    return has_xattrs(handle) ? text_format(out, XATTR_NAME_SIZE, PREFIX "%s", key) : -ENODATA;
}

static xattrkey4 wire_key(const char *key)
{
    return (xattrkey4){strlen(key), (char *)key};
}

static int ceph_get(struct handle *handle, xattrkey4 key, struct xattr_value *out)
{
    xattrvalue4 value = {sizeof out->bytes, (char *)out->bytes};

    TRY(result_of(CALL_BELOW(handle, getxattrs, &key, &value)));
    out->size = value.utf8string_len;
    return 0;
}

int below_xattr_get(struct handle *handle, const char *key, struct xattr_value *out)
{
    char name[XATTR_NAME_SIZE];

    TRY(stored_name(handle, key, name));
    TRY(on_ceph() ? ceph_get(handle, wire_key(key), out)
                  : result_of(CALL_BELOW(handle, getextattr_value_by_name, name, out->bytes,
                                         sizeof out->bytes, &out->size)));
    if (out->size && bytes_are_zero(out->bytes, out->size))
        out->size--;
    return 0;
}

static int ceph_set(struct handle *handle, xattrkey4 key, struct span value,
                    setxattr_option4 option)
{
    xattrvalue4 bytes = {value.size, (char *)value.data};

    return result_of(CALL_BELOW(handle, setxattrs, option, &key, &bytes));
}

static int vfs_set(struct handle *handle, const char *name, struct span value,
                   setxattr_option4 option)
{
    bool create = option == SETXATTR4_CREATE;
    int result;

    /* FSAL_VFS must be told whether the key exists, which can change between two tries. */
    do {
        result = result_of(
            CALL_BELOW(handle, setextattr_value, name, (void *)value.data, value.size, create));
        create = !create;
    } while (option == SETXATTR4_EITHER && (result == -ENODATA || result == -EEXIST));
    return result;
}

int below_xattr_set(struct handle *handle, const char *key, struct span value,
                    setxattr_option4 option)
{
    static const uint8_t zeros[XATTR_VALUE_BYTES_MAX + 1];
    char name[XATTR_NAME_SIZE];

    TRY(stored_name(handle, key, name));
    /*
     * FSAL_VFS stores an empty value as one NUL, so every run of NULs is stored one longer. The
     * same on CephFS, so that an export can be copied from either to the other.
     */
    if (value.size < sizeof zeros && (!value.size || bytes_are_zero(value.data, value.size)))
        value = span_of(zeros, value.size + 1);
    return on_ceph() ? ceph_set(handle, wire_key(key), value, option)
                     : vfs_set(handle, name, value, option);
}

int below_xattr_remove(struct handle *handle, const char *key)
{
    char name[XATTR_NAME_SIZE];
    xattrkey4 wire = wire_key(key);

    TRY(stored_name(handle, key, name));
    return result_of(on_ceph() ? CALL_BELOW(handle, removexattrs, &wire)
                               : CALL_BELOW(handle, remove_extattr_by_name, name));
}

/* With no limit on its size, the list comes in one piece. */
static int ceph_list(struct handle *handle, xattr_visitor *visit, void *argument)
{
    nfs_cookie4 cookie = 0;
    xattrlist4 list = {0};
    bool_t at_end;

    TRY(result_of(CALL_BELOW(handle, listxattrs, UINT32_MAX, &cookie, &at_end, &list)));
    for (unsigned i = 0; i < list.xl4_count; i++) {
        const xattrkey4 *entry = &list.xl4_entries[i];
        char key[XATTR_KEY_BYTES_MAX + 1];

        if (text_format(key, sizeof key, "%.*s", (int)entry->utf8string_len,
                        entry->utf8string_val) == 0)
            visit(key, argument);
        gsh_free(entry->utf8string_val);
    }
    gsh_free(list.xl4_entries);
    return 0;
}

static int vfs_list(struct handle *handle, xattr_visitor *visit, void *argument)
{
    fsal_xattrent_t entries[32];
    unsigned cookie = XATTR_RW_COOKIE;
    int at_end = false;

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

int below_xattr_list(struct handle *handle, xattr_visitor *visit, void *argument)
{
    if (!has_xattrs(handle))
        return 0;
    return on_ceph() ? ceph_list(handle, visit, argument) : vfs_list(handle, visit, argument);
}
