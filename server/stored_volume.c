#include "server/stored_volume.h"

#include "common/descent.h"
#include "common/text.h"
#include "format/published.h"
#include "ganesha-fsal/snapshot/catalog.h"
#include "ganesha-fsal/usage/census.h"
#include "keymgmt/record.h"
#include "server/tree_walk.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>

struct shown_name stored_volume_show(const char *name)
{
    struct shown_name spelt = {0}, shown;
    struct writer out = writer_of(spelt.text, sizeof spelt.text - 1);

    /* Or else it could look like another name: an escaped one, or one that a table has padded. */
    for (; *name; name++) {
        char code[5] = "\\x";
        const bool is_unclear = *name == '\\' || strcmp(name, " ") == 0;

        text_hex(name, 1, code + 2);
        writer_copy(&out, is_unclear ? code : name, is_unclear ? 4 : 1);
    }
    text_escape(spelt.text, shown.text, sizeof shown.text);
    return shown;
}

struct given_name stored_volume_parse(const char *shown)
{
    struct given_name name = {0};

    for (char *at = name.text; *shown && at < name.text + sizeof name.text - 1; at++) {
        char digits[3] = "";

        if (strncmp(shown, "\\x", 2) == 0)
            memcpy(digits, shown + 2, strnlen(shown + 2, 2));
        if (text_unhex(digits, at, 1) == 0 && *at)
            shown += 4;
        else
            *at = *shown++;
    }
    return name;
}

static bool has_entry(int directory, const char *name)
{
    return faccessat(directory, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

int stored_volume_open(const char *name)
{
    char path[sizeof "export/" + NAME_MAX];

    if (!*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
        strcmp(name, TEMP_DIR_NAME) == 0 || text_format(path, sizeof path, "export/%s", name) < 0)
        return -ENOENT;
    const int fd = directory_open_at(AT_FDCWD, path);

    if (fd < 0)
        return fd == -ENOTDIR || fd == -ELOOP ? -ENOENT : fd;
    if (has_entry(fd, VOLUME_RECORD_NAME) || has_entry(fd, DIRECTORY_BODY_NAME))
        return fd;
    close(fd);
    return -ENOENT;
}

int stored_volume_require(const char *name, struct fault *fault)
{
    const int fd = stored_volume_open(name);

    if (fd == -ENOENT)
        return FAIL(
            fault, FAULT_OTHER,
            "the server has no volume '%s'; give its name as 'rtnfs server volumes' lists it",
            stored_volume_show(name).text);
    if (fd < 0)
        return FAIL(fault, FAULT_OTHER, "cannot open volume %s: %s; check the server's disk",
                    stored_volume_show(name).text, strerror(-fd));
    return fd;
}

static int open_file(int directory, const char *name)
{
    const int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int stored_volume_read_id(int volume, uint8_t out[VOLUME_ID_BYTES])
{
    AUTO_CLOSE int fd = open_file(volume, VOLUME_RECORD_NAME);
    uint8_t prefix[RECORD_PREFIX_BYTES];
    struct record_summary summary;

    TRY(fd);
    if (read(fd, prefix, sizeof prefix) != sizeof prefix)
        return -EBADMSG;
    TRY(record_peek(span_of(prefix, sizeof prefix), &summary));
    memcpy(out, summary.volume_id, VOLUME_ID_BYTES);
    return 0;
}

static bool is_history(const char *name)
{
    return strcmp(name, HISTORY_NAME) == 0;
}

static int count_entry(int directory, const char *name, const struct stat *status, void *census)
{
    uint8_t header[HEADER_BYTES_MAX], note[DIR_SIZE_BYTES];

    if (published_is_name(name))
        return 0;
    if (S_ISDIR(status->st_mode))
        census_add_directory(census);
    if (!S_ISREG(status->st_mode) || strcmp(name, VOLUME_RECORD_NAME) == 0)
        return 0;
    AUTO_CLOSE int fd = open_file(directory, name);

    TRY(fd);
    const ssize_t size = fgetxattr(fd, HEADER_XATTR, header, sizeof header);
    const ssize_t note_size = fgetxattr(fd, "user." KEY_DIR_SIZE, note, sizeof note);

    return census_add_file(census, status->st_ino, status->st_nlink,
                           charge_of_stored(span_of(header, MAX(size, 0)), status->st_size,
                                            dir_size_decode(span_of(note, MAX(note_size, 0)))));
}

int stored_volume_count(int volume, struct charge *out)
{
    SCOPED(census_clear) struct census census = {0};

    census_add_directory(&census);
    TRY(tree_walk(volume,
                  &(struct tree_walk){count_entry, .skips = is_history, .argument = &census}));
    *out = census.sum;
    return 0;
}
