#include "object/extensions.h"

#include "object/sealed.h"

#include <string.h>
#include <sys/xattr.h>

enum {
    TAG_CRITICAL = 0x8000,
    TAG_TARGET = TAG_CRITICAL | 1,
    TAG_XATTR = TAG_CRITICAL | 2,
    TAG_SEALED = TAG_CRITICAL | 3,
    TAG_RESERVATION = 4,
    TAG_DECLARATION = TAG_CRITICAL | 5,
};

struct extension {
    uint16_t tag;
    struct span whole; /* with its tag and length */
    struct span value;
    char name[256]; /* of an xattr */
};

/* Returns 1 with the next extension, or 0 at the end. */
static int next_extension(struct reader *in, struct extension *out)
{
    struct span before = in->rest;

    if (before.size == 0)
        return 0;
    TRY(reader_u16(in, &out->tag));
    TRY(reader_opaque(in, EXTENSIONS_BYTES_MAX, &out->value));
    out->whole = span_of(before.data, before.size - in->rest.size);
    if (out->tag == TAG_XATTR) {
        struct reader xattr = reader_of(out->value);

        TRY(reader_name(&xattr, out->name));
        out->value = xattr.rest;
    }
    return 1;
}

static bool is_xattr(const struct extension *extension, const char *name)
{
    return extension->tag == TAG_XATTR && strcmp(extension->name, name) == 0;
}

int extensions_check(struct span list)
{
    struct reader in = reader_of(list);
    struct extension each;
    int result;

    while ((result = next_extension(&in, &each)) > 0) {
        if (each.tag == TAG_TARGET) {
            if (!each.value.size || each.value.size > LINK_TARGET_BYTES_MAX ||
                memchr(each.value.data, 0, each.value.size))
                return VERDICT_DAMAGED;
        } else if (each.tag == TAG_SEALED) {
            struct sealed_key key;

            TRY(sealed_decode(each.value, &key));
        } else if (each.tag != TAG_XATTR && each.tag != TAG_DECLARATION &&
                   (each.tag & TAG_CRITICAL)) {
            return VERDICT_NEWER_FORMAT;
        }
    }
    return result;
}

/* The name is for an xattr. */
static int find(struct span list, uint16_t tag, const char *name, struct span *out)
{
    struct reader in = reader_of(list);
    struct extension each;

    while (next_extension(&in, &each) > 0) {
        if (name ? is_xattr(&each, name) : each.tag == tag) {
            *out = each.value;
            return 0;
        }
    }
    return -ENODATA;
}

int extensions_target(struct span list, struct span *out)
{
    return find(list, TAG_TARGET, NULL, out);
}

int extensions_xattr(struct span list, const char *name, struct span *out)
{
    return find(list, TAG_XATTR, name, out);
}

void extensions_xattr_names(struct span list, struct writer *out)
{
    struct reader in = reader_of(list);
    struct extension each;

    while (next_extension(&in, &each) > 0)
        if (each.tag == TAG_XATTR)
            writer_copy(out, each.name, strlen(each.name) + 1);
}

void extensions_put_target(struct writer *out, const char *target)
{
    writer_u16(out, TAG_TARGET);
    writer_opaque(out, span_of_text(target));
}

int extensions_set_xattr(struct span list, const struct xattr_change *xattr, struct writer *out)
{
    struct reader in = reader_of(list);
    struct extension each;
    bool existed = false;

    while (next_extension(&in, &each) > 0) {
        if (is_xattr(&each, xattr->name))
            existed = true;
        else
            writer_copy(out, each.whole.data, each.whole.size);
    }
    if (existed && (xattr->flags & XATTR_CREATE))
        return -EEXIST;
    if (!existed && (xattr->flags & XATTR_REPLACE))
        return -ENODATA;
    if (!xattr->remove) {
        writer_u16(out, TAG_XATTR);
        writer_u32(out, 1 + strlen(xattr->name) + xattr->value.size);
        writer_name(out, xattr->name);
        writer_copy(out, xattr->value.data, xattr->value.size);
    }
    return writer_end(out) < 0 ? -ENOSPC : 0;
}

static int next_with(struct reader *list, uint16_t tag, struct span *value)
{
    struct extension each;
    int result;

    while ((result = next_extension(list, &each)) > 0) {
        if (each.tag == tag) {
            *value = each.value;
            break;
        }
    }
    return result;
}

int extensions_next_sealed(struct reader *list, struct span *value)
{
    return next_with(list, TAG_SEALED, value);
}

int extensions_next_declaration(struct reader *list, struct span *value)
{
    return next_with(list, TAG_DECLARATION, value);
}

static void copy_all_but(struct span list, uint16_t tag, struct writer *out)
{
    struct reader in = reader_of(list);
    struct extension each;

    while (next_extension(&in, &each) > 0)
        if (each.tag != tag)
            writer_copy(out, each.whole.data, each.whole.size);
}

void extensions_reservation(struct span list, struct reservation *out)
{
    struct span value;

    reservation_decode(find(list, TAG_RESERVATION, NULL, &value) == 0 ? value : span_of(NULL, 0),
                       out);
}

void extensions_set_reservation(struct span list, const struct reservation *reservation,
                                struct writer *out)
{
    uint8_t bytes[RESERVATION_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    copy_all_but(list, TAG_RESERVATION, out);
    reservation_encode(&value, reservation);
    if (value.size) {
        writer_u16(out, TAG_RESERVATION);
        writer_opaque(out, writer_span(&value));
    }
}

void extensions_copy_unsealed(struct span list, struct writer *out)
{
    copy_all_but(list, TAG_SEALED, out);
}

void extensions_put_sealed(struct writer *out, const struct sealed_key *key)
{
    uint8_t *length;
    size_t start;

    writer_u16(out, TAG_SEALED);
    length = writer_claim(out, sizeof(uint32_t));
    start = out->size;
    sealed_encode(out, key);
    if (length) {
        struct writer field = writer_of(length, sizeof(uint32_t));

        writer_u32(&field, out->size - start);
    }
}

void extensions_copy_undeclared(struct span list, struct writer *out)
{
    copy_all_but(list, TAG_DECLARATION, out);
}

void extensions_put_declaration(struct writer *out, struct span value)
{
    writer_u16(out, TAG_DECLARATION);
    writer_opaque(out, value);
}

void extensions_pad(struct writer *out, struct span list, size_t padded_size)
{
    size_t padding = padded_size - sizeof(uint32_t) - list.size;
    uint8_t *zeros;

    writer_opaque(out, list);
    zeros = writer_claim(out, padding);
    if (zeros)
        memset(zeros, 0, padding);
}

int extensions_unpad(struct span padded, struct span *list)
{
    struct reader in = reader_of(padded);

    TRY(reader_opaque(&in, EXTENSIONS_BYTES_MAX, list));
    return bytes_are_zero(in.rest.data, in.rest.size) ? 0 : VERDICT_DAMAGED;
}
