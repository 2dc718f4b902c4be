#include "ganesha-fsal/snapshot/note.h"

#include "common/text.h"
#include "format/digest.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/transaction/names.h"
#include "ganesha-fsal/usage/counts.h"

#define NAME_KEY "rtnfs.name"

enum {
    HOME_MARK_BYTES = sizeof(uint64_t)
};

int note_read(struct handle *object, struct past_note *out)
{
    struct xattr_value stored;
    const int result = below_xattr_get(object, KEY_PAST, &stored);

    *out = past_note_decode(span_of(stored.bytes, result < 0 ? 0 : stored.size));
    return result == -ENODATA ? 0 : result;
}

static int set_note(struct handle *object, struct past_note note, setxattr_option4 option)
{
    uint8_t bytes[PAST_NOTE_BYTES];
    struct writer value = writer_of(bytes, sizeof bytes);

    past_note_encode(&value, note);
    return below_xattr_set(object, KEY_PAST, writer_span(&value), option);
}

int note_write(struct handle *object, struct past_note note)
{
    TRY(set_note(object, note, SETXATTR4_EITHER));
    return below_sync_on_ceph(object, NULL);
}

int note_creation(const struct history_pass *pass, struct handle *object)
{
    if (!pass->born)
        return 0;
    TRY(set_note(object, (struct past_note){.born = pass->born}, SETXATTR4_CREATE));
    return handle_is_directory(object) ? below_sync_on_ceph(object, NULL) : 0;
}

void note_directory_name(struct handle *directory, const char *name)
{
    (void)!below_xattr_set(directory, NAME_KEY, span_of_text(name), SETXATTR4_EITHER);
}

static bool read_name(struct handle *directory, char out[256])
{
    struct xattr_value stored;

    return below_xattr_get(directory, NAME_KEY, &stored) == 0 &&
           text_format(out, 256, "%.*s", (int)stored.size, (const char *)stored.bytes) == 0;
}

struct search {
    struct handle *wanted;
    char *name;
};

static int name_entry(struct handle *parent, const char *name, struct handle *entry, void *argument)
{
    const struct search *search = argument;
    char hint[256];

    (void)parent;
    if (!handle_is_directory(entry))
        return 0;
    if (!read_name(entry, hint) || strcmp(hint, name) != 0)
        note_directory_name(entry, name);
    return handle_same(entry, search->wanted) ? text_format(search->name, 256, "%s", name) : 0;
}

int note_find_name(struct handle *directory, struct handle *parent, char out[256])
{
    if (read_name(directory, out) && names_check_leads_to(parent, out, directory) == 0)
        return 0;
    *out = '\0';
    const int result = below_list(parent, name_entry, &(struct search){directory, out});

    /* A listing fails if someone removes an entry under it. */
    return *out ? 0 : result == 0 || result == -ENOENT || result == -ESTALE ? -EAGAIN : result;
}

int noted_handle_of(struct history *history, struct span wire, struct noted_handle *out)
{
    const struct history_facts facts = history_facts(history);
    struct writer noted = writer_of(out->bytes, sizeof out->bytes);
    uint8_t mark[DIGEST_BYTES];

    TRY(digest_of(wire_span(&facts.home), mark));
    writer_copy(&noted, mark, HOME_MARK_BYTES);
    writer_copy(&noted, wire.data, wire.size);
    out->size = noted.size;
    return writer_end(&noted);
}

int noted_handle_find(struct history *history, struct span noted, struct handle **out)
{
    struct reader in = reader_of(noted);
    struct noted_handle own;
    struct span mark;

    TRY(noted_handle_of(history, span_of(NULL, 0), &own));
    if (reader_span(&in, HOME_MARK_BYTES, &mark) < 0 ||
        !span_equal(mark, span_of(own.bytes, own.size)))
        return -EXDEV;
    return in.rest.size ? below_find(in.rest, out) : -ESTALE;
}

/* Its caller may have the catalog in use, so this does without the volume's history. */
int note_is_kept(const uint8_t *volume_id, struct handle *file)
{
    AUTO(handle_release) struct handle *home = NULL;
    AUTO(handle_release) struct handle *folder = NULL;
    AUTO(handle_release) struct handle *kept = NULL;
    struct account *account;
    struct wire_handle wire;
    struct past_note note;

    TRY(note_read(file, &note));
    if (!note.id)
        return 0;
    TRY(counts_find(volume_id, &account));
    TRY(counts_home(account, &wire));
    TRY(below_find(wire_span(&wire), &home));
    const int result = below_lookup(home, HISTORY_NAME, NULL, &folder)
                           ?: below_lookup(folder, KEPT_NAME, NULL, &kept)
                           ?: names_check_leads_to(kept, snapshot_spell(note.id).text, file);

    return result == -ENOENT || result == -ECONFLICT ? 0 : result ?: 1;
}
