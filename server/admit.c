#include "server/admit.h"

#include "common/text.h"
#include "format/header.h"
#include "format/stage.h"
#include "server/policy.h"
#include "server/stored_volume.h"
#include "server/users.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define ADMISSIONS_PATH POLICY_FOLDER "/" ADMISSIONS_FILE

int admit_list(struct admissions *out, struct fault *fault)
{
    int result = admissions_read(ADMISSIONS_PATH, out);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot read the server's " ADMISSIONS_PATH
                    ": %s; delete it, and admit those people again",
                    result == -EBADMSG ? "a line is malformed" : strerror(-result));
    return 0;
}

/* By id, so that a later volume of the same name inherits nobody. */
static int find_volume(const char *volume, struct admission *out, struct fault *fault)
{
    AUTO_CLOSE int fd = stored_volume_require(volume, fault);
    uint8_t id[VOLUME_ID_BYTES];

    TRY(fd);
    if (stored_volume_read_id(fd, id) < 0)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the record of volume %.300s is damaged or in a newer format; restore its "
                    "file " VOLUME_RECORD_NAME ", or upgrade rtnfs",
                    volume);
    text_hex(id, sizeof id, out->volume_id);
    return 0;
}

/* On a server that the volume was copied to, its founder may have no account. */
static bool find_founder(const char *volume, struct user *founder)
{
    AUTO_CLOSE int directory = stored_volume_open(volume);
    AUTO_CLOSE int fd = openat(directory, DIRECTORY_BODY_NAME, O_RDONLY | O_CLOEXEC);
    uint8_t stored[HEADER_BYTES_MAX];
    const ssize_t size = fgetxattr(fd, "user." KEY_HEADER, stored, sizeof stored);
    struct header header;
    struct span sealed;
    struct stat status;

    if (size < 0 || header_decode(span_of(stored, size), &header, &sealed) < 0 ||
        strcmp(header.principal, founder->principal) != 0 || fstat(fd, &status))
        return false;
    founder->uid = status.st_uid;
    founder->gid = status.st_gid;
    return status.st_uid != 0 && status.st_gid != 0;
}

static int find_other(const char *volume, const char *name, struct user *out, struct fault *fault)
{
    const int standing = user_find(name, out, fault);

    TRY(standing);
    if (find_founder(volume, out) || standing != USER_UNKNOWN)
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "%s did not create this volume, and has never been a user here; give the name with "
                "its realm, as 'rtnfs key list' shows it",
                out->principal);
}

/* Returns whether it was there. */
static bool take_out(struct admissions *list, const struct admission *admission)
{
    for (struct admission *each = list->items; each < list->items + list->count; each++) {
        if (strcmp(each->volume_id, admission->volume_id) == 0 &&
            strcmp(each->principal, admission->principal) == 0) {
            *each = list->items[--list->count];
            return true;
        }
    }
    return false;
}

static int write_list(const struct admissions *list, struct fault *fault)
{
    const int result = admissions_write(ADMISSIONS_PATH, list);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot write the server's " ADMISSIONS_PATH ": %s; check its disk",
                    strerror(-result));
    return 0;
}

int admit_replace_volume(const char *volume_id, const struct admissions *new, struct fault *fault)
{
    SCOPED(admissions_clear) struct admissions list = {0};

    TRY(admit_list(&list, fault));
    const size_t count = list.count;

    list.count = 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(list.items[i].volume_id, volume_id) != 0)
            list.items[list.count++] = list.items[i];
    for (size_t i = 0; i < new->count; i++)
        TRY(admissions_add(&list, &new->items[i]));
    return list.count == count && !new->count ? 0 : write_list(&list, fault);
}

static int store(const struct admission *admission, bool withdraw, struct fault *fault)
{
    SCOPED(admissions_clear) struct admissions list = {0};

    TRY(policy_prepare(fault));
    TRY(admit_list(&list, fault));
    const bool was_admitted = take_out(&list, admission);

    if (withdraw && !was_admitted)
        return FAIL(fault, FAULT_OTHER,
                    "%s was not admitted to this volume; see 'rtnfs server list-users', or use "
                    "'rtnfs key remove' for a key slot",
                    admission->principal);
    for (size_t i = 0; admission->is_renamed && i < list.count; i++)
        if (list.items[i].is_renamed &&
            strcmp(list.items[i].volume_id, admission->volume_id) == 0 &&
            strcmp(list.items[i].acts_as.principal, admission->acts_as.principal) == 0)
            return FAIL(fault, FAULT_OTHER,
                        "%s is already %s here; first run this for them with --withdraw",
                        admission->acts_as.principal, list.items[i].principal);
    if (!withdraw)
        TRY(admissions_add(&list, admission));
    TRY(write_list(&list, fault));
    if (was_admitted)
        poll(NULL, 0, ADMIT_TAKES_EFFECT_MS);
    return 0;
}

int admit_user(const char *volume, const char *name, const char *acts_as, bool is_renamed,
               bool withdraw, struct admission *out, struct fault *fault)
{
    struct user user;

    *out = (struct admission){.is_renamed = is_renamed};
    TRY(find_volume(volume, out, fault));
    const int standing = user_find(name, &user, fault);

    TRY(standing);
    if (standing != USER_ACTIVE && !withdraw)
        return FAIL(fault, FAULT_OTHER, "%s is not a user here; run 'rtnfs server add-user' first",
                    user.principal);
    memcpy(out->principal, user.principal, sizeof user.principal);
    if (acts_as)
        TRY(find_other(volume, acts_as, &out->acts_as, fault));
    return store(out, withdraw, fault);
}
