#include "policy/members.h"

#include "common/admissions.h"
#include "common/files.h"
#include "common/text.h"
#include "policy/protocol.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum {
    LIST_BYTES_MAX = 4 << 20
};

static int path_of(const char *folder, const uint8_t *volume_id, char out[PATH_MAX])
{
    char name[2 * VOLUME_ID_BYTES + 1];

    text_hex(volume_id, VOLUME_ID_BYTES, name);
    return text_format(out, PATH_MAX, "%s/" POLICY_MEMBERS "/%s", folder, name);
}

/* The caller frees *bytes. */
static int read_list(const char *path, uint8_t **bytes, size_t *size)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        return -errno;
    if (status.st_size > LIST_BYTES_MAX)
        return -EFBIG;
    *bytes = malloc(status.st_size + 1);
    return *bytes ? fd_read_all(fd, *bytes, status.st_size, size) : -ENOMEM;
}

void members_add_to_list(struct writer *list, const char *principal, const char *role, uint64_t end,
                         const char *adopter)
{
    writer_name(list, principal);
    writer_name(list, role);
    writer_u64(list, end);
    writer_name(list, adopter);
}

int members_publish(const char *folder, const uint8_t volume_id[VOLUME_ID_BYTES], struct span list)
{
    AUTO_FREE uint8_t *old = NULL;
    char path[PATH_MAX];
    size_t size = 0;

    TRY(path_of(folder, volume_id, path));
    if (read_list(path, &old, &size) == 0 && span_equal(list, span_of(old, size)))
        return 0;
    int result = file_replace(path, list, 0644);

    if (result < 0) /* which takes no block of a full disk */
        close(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
    return result;
}

int members_read_admissions(const uint8_t volume_id[VOLUME_ID_BYTES], struct admissions *out)
{
    const int result = admissions_read(ADMISSIONS_FILE, out);

    if (result < 0)
        admissions_clear(out);
    admissions_narrow(out, volume_id);
    return result == -EBADMSG ? 0 : result;
}

int members_each(const uint8_t volume_id[VOLUME_ID_BYTES], member_visitor *visit, void *argument)
{
    AUTO_FREE uint8_t *list = NULL;
    struct listed_member member;
    char path[PATH_MAX];
    size_t size = 0;
    int result = 0;

    TRY(path_of(".", volume_id, path));
    TRY(read_list(path, &list, &size));
    if (!size)
        return -ENOSPC;
    for (struct reader in = reader_of(span_of(list, size)); in.rest.size && result == 0;) {
        TRY(reader_name(&in, member.principal));
        TRY(reader_name(&in, member.role));
        TRY(reader_u64(&in, &member.end));
        TRY(reader_name(&in, member.adopter));
        result = visit(&member, argument);
    }
    return result;
}

static int take_if_named(const struct listed_member *member, void *argument)
{
    struct listed_member *wanted = argument;

    if (strcmp(member->principal, wanted->principal) != 0)
        return 0;
    *wanted = *member;
    return 1;
}

int members_find(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                 struct listed_member *out)
{
    *out = (struct listed_member){.role = "member"};
    TRY(text_format(out->principal, sizeof out->principal, "%s", principal));
    const int found = members_each(volume_id, take_if_named, out);

    if (found == -ENOENT)
        return 0;
    TRY(found);
    return out->end > (uint64_t)time(NULL) ? 0 : -EACCES;
}

int members_look_up(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                    struct listed_member *out)
{
    SCOPED(admissions_clear) struct admissions list = {0};

    TRY(members_read_admissions(volume_id, &list));
    const struct admission *own = admissions_find(&list, principal);

    if (own) {
        const int result = members_find(
            volume_id, *own->acts_as.principal ? own->acts_as.principal : principal, out);

        if (!own->is_renamed)
            return 0;
        if (result != -EACCES || out->end)
            return result;
    }
    return admissions_find_renamed(&list, principal) ? -EACCES
                                                     : members_find(volume_id, principal, out);
}
