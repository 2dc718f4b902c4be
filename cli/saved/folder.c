#include "cli/saved/folder.h"

#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#define DESCRIPTION_FILE "share.json"

enum {
    DESCRIPTION_BYTES_MAX = 65536,
    TAG_BYTES = 8,
};

bool saved_is_name(const char *name)
{
    char escaped[NAME_MAX + 1];

    text_escape(name, escaped, sizeof escaped);
    return *name && !strchr(".-", *name) && !strpbrk(name, "/:") && strcmp(name, escaped) == 0;
}

int saved_folder(const char *name, char out[PATH_MAX], struct fault *fault)
{
    char above[PATH_MAX];

    if (config_folder(above) < 0 || text_format(out, PATH_MAX, "%s/shares/%s", above, name) < 0)
        return FAIL(
            fault, FAULT_OTHER,
            "there is no place for saved shares; set HOME or XDG_CONFIG_HOME to a folder of yours");
    return 0;
}

bool saved_holds(const char *path)
{
    AUTO_FREE char *file = path ? realpath(path, NULL) : NULL;
    char folder[PATH_MAX];

    if (!file || saved_folder("", folder, &(struct fault){0}) < 0)
        return false;
    AUTO_FREE char *shares = realpath(folder, NULL);

    return shares && strcmp(dirname(dirname(file)), shares) == 0;
}

static int refuse_taken(const char *name, struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER,
                "a share named '%s' is already saved, and was left as it is; choose another name "
                "with --name",
                name);
}

int saved_check_free(const char *name, struct fault *fault)
{
    char folder[PATH_MAX];

    if (!saved_is_name(name))
        return FAIL(fault, FAULT_USAGE,
                    "'%.300s' cannot be a saved share's name; give --name with printable text that "
                    "has no '/' or ':', and starts with neither '.' nor '-'",
                    name);
    TRY(saved_folder(name, folder, fault));
    return access(folder, F_OK) == 0 ? refuse_taken(name, fault) : 0;
}

int saved_load(const char *name, json_t **description, struct fault *fault)
{
    AUTO_FREE char *bytes = malloc(DESCRIPTION_BYTES_MAX);
    AUTO_CLOSE int directory = -1;
    AUTO_CLOSE int file = -1;
    char folder[PATH_MAX];
    json_error_t error;
    size_t size = 0;

    if (!saved_is_name(name) || saved_folder(name, folder, &(struct fault){0}) < 0)
        return 0;
    directory = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return 0;
    file = openat(directory, DESCRIPTION_FILE, O_RDONLY | O_CLOEXEC);
    const int result = file < 0 ? -errno
                       : !bytes ? -ENOMEM
                                : fd_read_all(file, bytes, DESCRIPTION_BYTES_MAX, &size);
    const struct span text = text_without_bom(span_of(bytes, size));

    *description =
        result < 0 ? NULL
                   : json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, &error);
    if (!*description)
        return FAIL(fault, FAULT_USAGE,
                    "cannot read %.500s/" DESCRIPTION_FILE
                    ": %s; mend it, and keep the files beside it",
                    folder, result < 0 ? strerror(-result) : error.text);
    return 1;
}

static int fail_to_write(const char *folder, int result, struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER, "cannot write in %.500s: %s; check that folder and its disk",
                folder, strerror(-result));
}

int saved_draft_open(struct span tag, struct saved_draft *out, struct fault *fault)
{
    char name[sizeof ".draft-" + (size_t)2 * TAG_BYTES];
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(tag, digest));
    text_hex(digest, TAG_BYTES, stpcpy(name, ".draft-"));
    TRY(saved_folder(name, out->folder, fault));
    const int result = directory_make_all(out->folder, S_IRWXU);

    return result < 0 ? fail_to_write(out->folder, result, fault) : 0;
}

int saved_draft_path(const struct saved_draft *draft, const char *file, char out[PATH_MAX])
{
    return text_format(out, PATH_MAX, "%s/%s", draft->folder, file);
}

static int write_description(const struct saved_draft *draft, const struct mount_options *options,
                             const uint8_t *volume_id)
{
    AUTO(json_decref) json_t *description = description_of(options);
    char id[2 * VOLUME_ID_BYTES + 1];
    AUTO_FREE char *text = NULL;
    char path[PATH_MAX];

    text_hex(volume_id, VOLUME_ID_BYTES, id);
    TRY(saved_draft_path(draft, SAVED_IDENTITY, path));
    if (json_object_set_new(description, "volume_id", json_string(id)) ||
        (options->share->profile_path &&
         json_object_set_new(description, "profile", json_string(SAVED_PROFILE))) ||
        (access(path, F_OK) == 0 &&
         json_object_set_new(description, "identity", json_string(SAVED_IDENTITY))) ||
        !(text = json_dumps(description, JSON_INDENT(2))))
        return -EILSEQ;
    const size_t size = strlen(text) + 1;

    text[size - 1] = '\n';
    TRY(saved_draft_path(draft, DESCRIPTION_FILE, path));
    return file_replace(path, span_of(text, size), S_IRUSR | S_IWUSR);
}

/* An empty folder is all that a rename replaces. */
static int move_into_place(const struct saved_draft *draft, const char *folder)
{
    return rename(draft->folder, folder) ? -errno : file_sync_parent(folder);
}

int saved_draft_finish(struct saved_draft *draft, const struct mount_options *options,
                       const uint8_t volume_id[VOLUME_ID_BYTES], const char *name,
                       struct fault *fault)
{
    char path[PATH_MAX];

    TRY(saved_draft_path(draft, SAVED_PROFILE, path));
    if (options->share->profile_path)
        TRY(profile_save(path, &options->share->profile, fault));
    TRY(saved_folder(name, path, fault));
    const int result = write_description(draft, options, volume_id) ?: move_into_place(draft, path);

    if (result == -ENOTEMPTY || result == -EEXIST)
        return refuse_taken(name, fault);
    draft->is_kept |= result == 0;
    return result < 0 ? fail_to_write(draft->folder, result, fault) : 0;
}

void saved_draft_close(struct saved_draft *draft)
{
    static const char *const files[] = {SAVED_PROFILE, SAVED_IDENTITY, DESCRIPTION_FILE};
    char path[PATH_MAX];

    if (!*draft->folder || draft->is_kept)
        return;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (saved_draft_path(draft, files[i], path) == 0)
            unlink(path);
    /* It, and shares/ and rtnfs/ if they were made only for it. */
    for (unsigned level = 0; level < 3 && rmdir(draft->folder) == 0; level++)
        *strrchr(draft->folder, '/') = '\0';
}

int saved_add(const struct mount_options *options, const uint8_t volume_id[VOLUME_ID_BYTES],
              const char *name, struct fault *fault)
{
    SCOPED(saved_draft_close) struct saved_draft draft = {0};

    char identity[PATH_MAX];

    TRY(saved_draft_open(span_of_text(name), &draft, fault));
    TRY(saved_draft_path(&draft, SAVED_IDENTITY, identity));
    unlink(identity);
    /* So that it outlives the other share's folder. */
    if (saved_holds(options->source.identity) && link(options->source.identity, identity))
        return fail_to_write(draft.folder, -errno, fault);
    return saved_draft_finish(&draft, options, volume_id, name, fault);
}
