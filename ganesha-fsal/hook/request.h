/*
 * What the hook offers to FSAL_RTP, which finds it with dlsym(RTLD_DEFAULT, HOOK_SYMBOL) and must
 * refuse to load if it is missing or of another version. Includes nothing of Ganesha.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HOOK_SYMBOL "rtnfs_hook"

enum {
    HOOK_VERSION = 3
};

struct req_op_context;

/* Why a COMPOUND is refused, should it be. For the metrics. */
enum hook_refusal {
    HOOK_REFUSAL_MODE,
    HOOK_REFUSAL_BLOCK_ACL,
    HOOK_REFUSAL_NO_POLICY,
    HOOK_REFUSAL_MEMBERSHIP,
    HOOK_REFUSAL_ROLE,
};

/* One COMPOUND that came through rt-privacy. Only the thread that executes it may use it. */
struct hook_request {
    const char *principal; /* "name@REALM", authenticated */
    enum hook_refusal refusal;

    /*
     * The FSAL's own; both start as NULL. If release is set, the hook calls it once, when the
     * COMPOUND has finished executing or is dropped: on the executing thread, before the reply is
     * encoded. op_ctx is valid then, but Ganesha has already let go of its export, so the state
     * must hold its own references.
     */
    void *state;
    void (*release)(void *state);
};

struct hook {
    unsigned version;

    /* The request that op_ctx belongs to, or NULL if it is not one from rt-privacy. Cheap. */
    struct hook_request *(*request)(const struct req_op_context *context);

    /* The opcode of the operation being executed (ahead = 0) or of a later one; 0 past the end. */
    uint32_t (*opcode)(const struct hook_request *request, unsigned ahead);
    /* The index in the COMPOUND of the operation being executed. */
    uint32_t (*position)(const struct hook_request *request);

    /*
     * From now on other flavours get NFS4ERR_WRONGSEC on entering this export, and SECINFO lists
     * only rt-privacy for it. The export must have SecType = krb5p. The first call also starts the
     * hook's self-test. Thread-safe.
     */
    void (*restrict_export)(uint16_t export_id);

    /*
     * While this is on, the thread keeps the first ids that the FSAL below takes on. So it must act
     * for one caller, and only through files that are already open. Calls do not nest.
     */
    void (*hold_credentials)(bool hold);

    /* From the table of users, whether or not they were removed. Thread-safe. */
    bool (*name_uid)(uint32_t uid, char principal[256]);

    /* For the metrics: an export takes no more writes. Thread-safe. */
    void (*note_read_only)(void);
    /* For the log and the metrics: something is refused for lack of descriptors. Thread-safe. */
    void (*note_no_descriptor)(void);
};
