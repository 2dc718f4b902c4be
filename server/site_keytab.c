#include "server/site_keytab.h"

#include "common/files.h"
#include "server/realm.h"

#include <fcntl.h>
#include <string.h>

enum {
    KEYTAB_VERSION = 0x0502,
    KEYS_MAX = 1024,
    /* The AES types of RFC 3962 and RFC 8009. */
    ENCTYPE_AES_FIRST = 17,
    ENCTYPE_AES_LAST = 20,
};

static int read_counted(struct reader *in, struct span *out)
{
    uint16_t size;

    TRY(reader_u16(in, &size));
    return reader_span(in, size, out);
}

static int read_text(struct reader *in, char out[256])
{
    struct span text;

    TRY(read_counted(in, &text));
    if (text.size > 255 || memchr(text.data, '\0', text.size))
        return -EBADMSG;
    memcpy(out, text.data, text.size);
    out[text.size] = '\0';
    return 0;
}

/* What follows the key, such as a longer version number, is kept but not read. */
static int read_key(struct span record, struct site_key *out)
{
    struct reader in = reader_of(record);
    struct span skipped;
    uint16_t components;
    uint16_t enctype;

    *out = (struct site_key){.record = record};
    TRY(reader_u16(&in, &components));
    TRY(read_text(&in, out->realm));
    for (unsigned i = 0; i < components; i++)
        TRY(components == 2 ? read_text(&in, i ? out->host : out->service)
                            : read_counted(&in, &skipped));
    TRY(reader_span(&in, 4 + 4 + 1, &skipped)); /* the name's type, a time and the key's version */
    TRY(reader_u16(&in, &enctype));
    out->is_aes = enctype >= ENCTYPE_AES_FIRST && enctype <= ENCTYPE_AES_LAST;
    return read_counted(&in, &out->secret);
}

/* A negative length marks a hole, and a length of zero the end. */
static int read_keys(struct reader *in, struct keytab *out)
{
    while (in->rest.size) {
        struct span record;
        uint32_t length;

        TRY(reader_u32(in, &length));
        if (length == 0)
            break;
        const bool is_hole = length > INT32_MAX;
        TRY(reader_span(in, is_hole ? -length : length, &record));
        if (is_hole)
            continue;
        if (out->count == KEYS_MAX)
            return -EFBIG;
        TRY(read_key(record, &out->keys[out->count++]));
    }
    return 0;
}

static int read_file(struct keytab *out)
{
    AUTO_CLOSE int fd = open(out->path, O_RDONLY | O_CLOEXEC);
    struct reader in;
    uint16_t version;

    if (fd < 0)
        return -errno;
    out->bytes = malloc(REALM_KEYTAB_BYTES_MAX);
    out->keys = calloc(KEYS_MAX, sizeof *out->keys);
    if (!out->bytes || !out->keys)
        return -ENOMEM;
    TRY(fd_read_all(fd, out->bytes, REALM_KEYTAB_BYTES_MAX, &out->size));
    in = reader_of(span_of(out->bytes, out->size));
    if (reader_u16(&in, &version) < 0 || version != KEYTAB_VERSION)
        return -ENOEXEC;
    return read_keys(&in, out);
}

int keytab_load(const char *path, struct keytab *out, struct fault *fault)
{
    out->path = path;
    int result = read_file(out);

    if (result == -ENOEXEC)
        return FAIL(fault, FAULT_KERBEROS,
                    "%.400s is not a keytab; name the binary file that ktadd, adcli or ktpass "
                    "wrote, which `klist -k` can list",
                    path);
    if (result == -EBADMSG)
        return FAIL(fault, FAULT_KERBEROS,
                    "the keytab %.400s is damaged or cut short; copy it again, as a binary file",
                    path);
    if (result == -EFBIG)
        return FAIL(fault, FAULT_KERBEROS,
                    "%.400s has over %d keys or %d bytes; export this server's keys to a keytab of "
                    "their own",
                    path, KEYS_MAX, REALM_KEYTAB_BYTES_MAX);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read the keytab %.400s: %s; check its path", path,
                    strerror(-result));
    return 0;
}

void keytab_clear(struct keytab *keytab)
{
    if (keytab->bytes)
        explicit_bzero(keytab->bytes, keytab->size);
    free(keytab->bytes);
    free(keytab->keys);
}

int keytab_save(const struct keytab *keytab, const bool *chosen, const char *path)
{
    AUTO_FREE uint8_t *bytes = malloc(keytab->size);
    struct writer out = writer_of(bytes, keytab->size);

    if (!bytes)
        return -ENOMEM;
    writer_u16(&out, KEYTAB_VERSION);
    for (size_t i = 0; i < keytab->count; i++)
        if (chosen[i])
            writer_opaque(&out, keytab->keys[i].record);
    int result = file_replace(path, writer_span(&out), 0600);
    explicit_bzero(bytes, out.size);
    return result;
}
