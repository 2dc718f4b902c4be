/*
 * A transaction's new object is made whole in the temp directory, which clients never see, and
 * moved into place once its record is durable. So a crash leaves nothing half made anywhere else.
 */
#pragma once

#include "ganesha-fsal/transaction/transaction.h"

/* The mode of the volume's own directory decides who can reach its record. */
#define RECORD_MODE 0644

/* Gives the server's copy of a staged mode to a body, and to its directory unless that is NULL. */
MUST_CHECK int modes_set(struct handle *body, bool of_directory, struct handle *directory,
                         uint32_t staged);

/* Finds the temp directory, or makes it. */
MUST_CHECK int temp_dir_open(struct handle *root, struct handle **out);
/* That of op_ctx's export. */
struct handle *temp_dir_current(void);
MUST_CHECK int temp_dir_remove(const char *name, struct handle *object);
/* Removes what a crash has left in it, but no writer's file or volume. The log must be empty. */
MUST_CHECK int temp_dir_sweep(void);

/* Starts zeroed. The handles are references, or NULL. */
struct temp_object {
    char name[24];
    struct handle *object;
    struct handle *body;
    bool open; /* through the change's state */
};

MUST_CHECK int temp_object_make(const struct transaction *transaction,
                                const struct name_change *change, struct temp_object *out);
/* For a batch, which has set the name. */
MUST_CHECK int temp_object_make_closed(const struct history_pass *history,
                                       const struct staged *object, bool is_directory,
                                       struct temp_object *out);
/* Gives it its name, and sets change->new_object. */
MUST_CHECK int temp_object_move_into_place(struct temp_object *temp, struct name_change *change);
/* After a failure, when Ganesha will free the change's state. The second also removes it. */
void temp_object_close(struct temp_object *temp, const struct name_change *change);
void temp_object_discard(struct temp_object *temp, const struct name_change *change);
void temp_object_release(struct temp_object *temp);
