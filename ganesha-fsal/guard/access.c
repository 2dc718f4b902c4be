/* Opening and reading a file that has rules. */
#include "format/stage.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/rights/role.h"

static fsal_accessflags_t flags_of(unsigned rights)
{
    return (rights & RIGHT_READ ? FSAL_R_OK | FSAL_X_OK : 0) |
           (rights & RIGHT_WRITE ? FSAL_W_OK : 0);
}

bool guard_rights(struct handle *file, const struct request *request, nfs_opnum4 operation,
                  fsal_accessflags_t wanted, fsal_accessflags_t *out)
{
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};
    struct guard_subject subject;

    *out = 0;
    if (file->base.type != REGULAR_FILE || request->membership.role == ROLE_MIRROR ||
        subject_of_body(file, &subject) < 0)
        return false;
    if (caller_rights_find(file, &subject, request->principal, &caller) < 0)
        return true;
    if (!caller.rights)
        return false;
    /* Any other operation meets the guard again, with its blocks. */
    *out = flags_of(operation == NFS4_OP_OPEN || operation == NFS4_OP_ACCESS
                        ? caller_rights_anywhere(&caller)
                        : RIGHT_READ | RIGHT_WRITE);
    if (operation == NFS4_OP_OPEN && (wanted & ~*out & (FSAL_R_OK | FSAL_W_OK)))
        (void)!caller_rights_deny(&caller, "open", NO_BLOCK);
    return true;
}

/* Only a hint, so there is none while the service is down. */
static void list_writable(struct handle *file, const struct guard_subject *subject,
                          const char *principal, struct writer *out)
{
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};
    uint64_t limit = BLOCKS_MAX;
    uint64_t end = 0;

    if (caller_rights_find(file, subject, principal, &caller) < 0 || !caller.rights)
        return;
    if (!role_stands_for(subject->identity.principal))
        limit = MIN(limit, MAX(subject->blocks, caller.rights->summary.rules_end));
    for (unsigned i = 0; i < GUARD_RANGES_MAX && end < limit; i++) {
        uint64_t first = rights_next(caller.rights, caller.by_mode, RIGHT_WRITE, end);

        if (first >= limit)
            return;
        end = rights_reach(caller.rights, caller.by_mode, RIGHT_WRITE, first, limit);
        writer_u64(out, first);
        writer_u64(out, end);
    }
}

void guard_describe(struct handle *object, const struct request *request, struct writer *out)
{
    struct guard_subject subject;
    const bool marked = object->base.type == REGULAR_FILE &&
                        subject_of_body(object, &subject) == 0 &&
                        subject_is_marked(object, &subject);

    writer_u8(out, marked);
    if (marked && request->membership.role >= ROLE_MEMBER)
        list_writable(object, &subject, request->principal, out);
}

static int check_blocks(const struct caller_rights *caller, uint64_t offset, uint64_t length)
{
    const uint64_t blocks = caller->subject->blocks;
    const uint64_t end_offset = offset + MIN(length, UINT64_MAX - offset);
    const uint64_t first = layout_blocks_before((struct place){offset / BLOCK_BYTES}, blocks);
    const uint64_t end =
        layout_blocks_before((struct place){layout_blocks_for(end_offset)}, blocks);

    if (first < end)
        return caller_rights_require_places(caller, RIGHT_READ, first, end, "read");
    /* Tree pages and the spill. Their entries are masked, so they give no block away. */
    if ((caller_rights_anywhere(caller) | caller->by_mode) & RIGHT_READ)
        return 0;
    return caller_rights_deny(caller, "read", NO_BLOCK);
}

/* The rules that let a request past MDCACHE may have been cleared since. */
static int check_mode(struct handle *body)
{
    struct facts facts;

    TRY(below_facts(body, &facts));
    return role_access(body, &facts, FSAL_R_OK);
}

int guard_check_read(struct handle *body, const struct guard_subject *subject, uint64_t offset,
                     uint64_t length)
{
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};
    struct request *request;

    TRY(request_current(&request));
    if (request->membership.role != ROLE_MIRROR)
        TRY(caller_rights_find(body, subject, request->principal, &caller));
    return caller.rights ? check_blocks(&caller, offset, length) ?: 1 : 0;
}

int guard_check_whole(struct handle *file)
{
    struct guard_subject subject;

    TRY(subject_of_body(file, &subject));
    const int by_rules = guard_check_read(file, &subject, 0, UINT64_MAX / 2);

    return by_rules ? MIN(by_rules, 0) : check_mode(file);
}

int guard_read(struct handle *body, const struct request *request,
               const struct guard_subject *subject, bool bypass, struct fsal_io_arg *io)
{
    const int has_rules = guard_check_read(body, subject, io->offset, io->iov[0].iov_len);

    TRY(has_rules ?: request->mode_overruled ? check_mode(body) : 0);
    TRY(result_of(below_read(body, bypass, io)));
    if (!has_rules)
        return 0;

    /* An append that a crash cut short can leave blocks past the end that the header gives. */
    const uint64_t limit = layout_body_bytes(subject->blocks, subject->spill_bytes);
    const uint64_t room = limit - MIN(limit, io->offset);
    if (io->io_amount > room) {
        io->io_amount = room;
        io->end_of_file = true;
    }
    return 0;
}
