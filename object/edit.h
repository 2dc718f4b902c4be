/*
 * A draft of an object's next version, and the pages to write with it. One thread at a time.
 * What these lack of the old version, they ask the view's env to supply.
 */
#pragma once

#include "object/extensions.h"
#include "object/lineage.h"
#include "object/view.h"

/* A tree page, or at level 0 the plaintext of a block, that the edit has changed. */
struct draft_page {
    unsigned level;
    uint64_t index;
    struct page *page;
    uint8_t replaces[ENTRY_BYTES];
};

/* Stored bytes to write. They are the caller's unless owner is set. */
struct piece {
    struct place place;
    struct span data;
    struct page *owner;
};

/* Stored space to reserve or to give back. */
struct space_change {
    bool allocate;
    struct place first;
    uint64_t count;
};

/* Places that compressed runs leave unused. */
struct vacancy {
    struct place first;
    uint64_t count;
    bool was_filled;
};

struct edit {
    const struct view_env *env; /* NULL until it is opened */
    struct view *view;          /* of the version being edited; NULL for a new object */
    struct header header;
    struct meta meta;
    bool is_barred; /* as its author is */
    bool mode_changed;
    bool keys_changed;
    struct page *extensions; /* the new list, if it has changed */
    struct draft_page *drafts;
    size_t draft_count;
    struct piece *pieces;
    size_t piece_count;
    struct space_change space;
    bool has_compressed; /* any of what it stores */
    /* Once it is sealed, those to give back. They may span pieces, which are written afterwards. */
    struct vacancy *vacancies;
    size_t vacancy_count;
    struct reservation reservation;
    bool reservation_changed;
    struct version *sealed; /* the outcome, once edit_seal has run */
};

/* Whole blocks that were encrypted ahead of time, so that several threads can share that work. */
struct block_run {
    uint64_t first;
    size_t count;
    const uint8_t *plain;
    struct header_key key;
    uint8_t step;
    uint8_t *stored;
    uint8_t (*entries)[ENTRY_BYTES];
    bool may_be_compressed;
};

/* Does nothing if the run already holds this plaintext, at this place and under this key. */
MUST_CHECK int block_run_seal(struct block_run *run, const struct keyring *keyring,
                              const uint8_t *object_id, const struct header_key *key,
                              uint64_t first, size_t count, const uint8_t *plain, bool compresses);
void block_run_clear(struct block_run *run);

struct creation {
    const uint8_t *id; /* NULL for a random one */
    const char *principal;
    struct author author;
    mode_t type;
    const char *target; /* of a symbolic link */
};

/* An edit starts zeroed, and edit_close leaves it so. */
void edit_open(struct edit *edit, struct view *view, struct author author);
MUST_CHECK int edit_create(struct edit *edit, const struct view_env *env, struct creation what);
void edit_close(struct edit *edit);

/* The key for new blocks. edit_prepare_key replaces it first if it is worn out or too old. */
MUST_CHECK int edit_prepare_key(struct edit *edit);
const struct header_key *edit_key(const struct edit *edit);
/* The cipher for new data in a block. It prepares the key. */
MUST_CHECK int edit_cipher(struct edit *edit, uint64_t block, struct block_choice *choice);
/* The extensions as they stand, valid until they change. */
MUST_CHECK int edit_extensions(struct edit *edit, struct span *out);
/* Takes over the reference. */
void edit_set_extensions(struct edit *edit, struct page *list, size_t size);
/* Takes a list whose sealed ranges the principal has changed, and fails as declaration_renew does.
 */
MUST_CHECK int edit_set_seals(struct edit *edit, const char *principal, struct span list);
MUST_CHECK int edit_set_xattr(struct edit *edit, const struct xattr_change *xattr);
/*
 * Encrypts and hashes what was changed, and seals the header. Sorts the pieces by place. -EROFS for
 * an author who is barred.
 */
MUST_CHECK int edit_seal(struct edit *edit);
/* Once the server has applied it: lets the cache forget what it replaced. */
void edit_applied(struct edit *edit);

/*
 * From edit_tree.c. A block must lie within the length that edit_resize has set. If it is in a
 * compressed run, edit_seal needs the rest of that.
 */

MUST_CHECK int edit_resize(struct edit *edit, uint64_t blocks);
/* A block's plaintext, to be changed in place. */
MUST_CHECK int edit_block(struct edit *edit, uint64_t index, uint8_t **out);
/* Without needing the old one. The plaintext stays in the cache. */
MUST_CHECK int edit_replace_block(struct edit *edit, uint64_t index, const uint8_t *plain);
/* The run must outlive the edit. If it is not under the right keys, this enciphers it anew. */
MUST_CHECK int edit_put_run(struct edit *edit, const struct block_run *run);
MUST_CHECK int edit_punch(struct edit *edit, uint64_t first, uint64_t count);

/* For a damaged page: takes it for one of holes, and so never asks for it. */
MUST_CHECK int edit_blank_page(struct edit *edit, unsigned level, uint64_t index);

/* Among the edit's own files. The first two take over the caller's reference to the page. */
MUST_CHECK int edit_add_piece(struct edit *edit, struct place place, struct span data,
                              struct page *owner);
void edit_publish(struct edit *edit, unsigned level, uint64_t index,
                  const uint8_t entry[ENTRY_BYTES], struct page *page);
bool edit_writes_to(const struct edit *edit, struct place place);
bool edit_may_compress(const struct edit *edit);

struct draft_page *tree_find_draft(struct edit *edit, unsigned level, uint64_t index);
/* The changeable entry for an item. Every page above it becomes a draft. */
MUST_CHECK int tree_slot(struct edit *edit, unsigned level, uint64_t index, uint8_t **out);
MUST_CHECK int tree_set_leaf(struct edit *edit, uint64_t index, const uint8_t entry[ENTRY_BYTES]);
MUST_CHECK int tree_seal(struct edit *edit);

/* Gives the blocks of a compressed run its entry. The caller adds the pieces. */
MUST_CHECK int runs_put(struct edit *edit, struct run run, const uint8_t entry[ENTRY_BYTES]);
/* Before tree_seal: stores changed runs anew, and compresses the drafts where it may. */
MUST_CHECK int runs_seal(struct edit *edit);
/* Once all the pieces are there. */
void runs_join_vacancies(struct edit *edit);
