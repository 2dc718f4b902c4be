/* Opening a copy of a stored volume, or a snapshot in it, and unlocking the record that serves. */
#pragma once

#include "keymgmt/keyring.h"
#include "tools/decrypt/past_tree.h"

/* Starts as DECRYPT_INPUT_CLOSED, and must not move. */
struct decrypt_input {
    const char *path;
    int root;
    struct copy_tree *tree;
    struct past_tree past;

    uint8_t *record; /* the last that was read */
    size_t record_size;
    bool is_record_later; /* the live one stands in for the snapshot's */
    bool is_record_bad;   /* and not just because that has no slot for the key */
};

#define DECRYPT_INPUT_CLOSED                                                                       \
    {                                                                                              \
        .root = -1, .past = PAST_TREE_CLOSED                                                       \
    }

/*
 * Checks that the folder is a usable copy. With a name it selects that snapshot, and if there is
 * none such it fails, and lists the `others`.
 */
MUST_CHECK int decrypt_input_open(const char *path, const char *snapshot, struct decrypt_input *out,
                                  struct snapshot_list *others, struct fault *fault);
MUST_CHECK int decrypt_input_unlock(struct decrypt_input *input,
                                    const struct credential *credential, struct keyring **out,
                                    struct fault *fault);
/* The folder with the published ledger of its time. Returns the descriptor. */
MUST_CHECK int decrypt_input_open_ledger(const struct decrypt_input *input);
/* Whether the server has gone on changing the volume without saving anything for its snapshots. */
bool decrypt_input_is_neglected(const struct decrypt_input *input);
void decrypt_input_close(struct decrypt_input *input);
