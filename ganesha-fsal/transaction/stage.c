/* Collects a transaction, operation by operation. Nothing stored changes here. */
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "keymgmt/record.h"

static void staged_free(struct staged *object)
{
    if (!object)
        return;
    handle_release(object->body);
    handle_release(object->directory);
    gsh_free(object);
}
DEFINE_AUTO(struct staged, staged_free)

void transaction_free(struct transaction *transaction)
{
    for (unsigned i = 0; i < transaction->object_count; i++) {
        if (!transaction->applied)
            pipeline_refused(&transaction->objects[i]->version);
        staged_free(transaction->objects[i]);
    }
    staged_free(transaction->created);
    if (transaction->predecessor)
        handle_release(transaction->predecessor);
    gsh_free(transaction->record);
    gsh_free(transaction);
}

struct staged *transaction_find(const struct transaction *transaction, const struct handle *body)
{
    for (unsigned i = 0; i < transaction->object_count; i++)
        if (handle_same(transaction->objects[i]->body, body))
            return transaction->objects[i];
    return NULL;
}

int transaction_current(struct transaction **out)
{
    struct request *request;

    TRY(request_current(&request));
    if (!request->transaction || request->transaction->committed)
        return -EPERM;
    *out = request->transaction;
    return request->own_export == op_ctx->fsal_export ? 0 : -EXDEV;
}

int transaction_set_predecessor(struct handle *target)
{
    struct transaction *transaction;

    TRY(transaction_current(&transaction));
    if (transaction->predecessor)
        return -EINVAL;
    transaction->predecessor = handle_hold(target);
    return 0;
}

static int begin(struct transaction **out)
{
    struct request *request;

    TRY(request_current(&request));
    TRY(request_may_write());
    if (request->batch)
        return -EPERM;
    if (!request->transaction) {
        request->transaction = gsh_calloc(1, sizeof *request->transaction);
        request->transaction->number = request->claim.number;
        request->transaction->principal = request->principal;
        request->transaction->patience_ns = clock_now_ns() + RESERVATION_NS;
    }
    return transaction_current(out);
}

int transaction_set_number(struct span value)
{
    struct reader in = reader_of(value);
    struct update_number number;
    struct request *request;

    TRY(request_current(&request));
    if (request->transaction || request->claim.numbers || update_number_decode(&in, &number) < 0 ||
        reader_end(&in) < 0)
        return -EINVAL;
    TRY(request_may_write());
    TRY(role_require(ROLE_CONTRIBUTOR));
    return numbers_claim(journal_numbers(journal_current()), &number, request->began_ns,
                         &request->claim);
}

static int place_new(const struct transaction *transaction, struct handle *target,
                     struct staged *object)
{
    if (!bytes_are_zero(object->stage.expected, DIGEST_BYTES))
        return -EINVAL;
    if (handle_is_export_root(target)) {
        object->body = handle_hold(target);
        return 0;
    }
    TRY(reserved_body_of(target, &object->body));
    return transaction_find(transaction, object->body) ? 0 : -EINVAL;
}

static int place_existing(const struct transaction *transaction, struct handle *target,
                          struct staged *object)
{
    TRY(reserved_body_of(target, &object->body));
    object->version.key = handle_key(object->body);
    if (transaction_find(transaction, object->body))
        return -EINVAL;
    if (!(object->stage.flags & STAGE_SET_MODE))
        return 0;
    if (!handle_is_directory(target))
        return reserved_directory_of(target, &object->directory);
    object->directory = handle_hold(target);
    return 0;
}

int transaction_stage(struct handle *target, struct span value)
{
    AUTO(staged_free) struct staged *object = gsh_calloc(1, sizeof *object);
    struct transaction *transaction;

    TRY(begin(&transaction));
    TRY(role_require(ROLE_CONTRIBUTOR));
    if (transaction->created || transaction->object_count == TRANSACTION_OBJECTS_MAX)
        return -EINVAL;
    if (stage_decode(value, &object->stage) < 0)
        return -EINVAL;
    TRY(staged_decode_header(object));
    TRY(writers_check_awaited(target->volume));
    object->edits = transaction->edits + transaction->edit_count;
    if (object->stage.flags & STAGE_CREATE) {
        TRY(place_new(transaction, target, object));
        transaction->created = TAKE(object);
        return 0;
    }
    TRY(place_existing(transaction, target, object));
    if (!transaction->object_count)
        transaction->writer =
            (struct writer_identity){op_ctx->creds.caller_uid, object->header.writers[0].id};
    /* Here MDCACHE holds no lock that the reservation's holder could need for its retry. */
    reservation_wait(transaction->writer, object->version.key, transaction->patience_ns);
    transaction->objects[transaction->object_count++] = TAKE(object);
    return 0;
}

int transaction_add_record(struct handle *target, struct span piece)
{
    struct transaction *transaction;

    TRY(begin(&transaction));
    if (!handle_is_directory(target) || !piece.size || piece.size > RECORD_PIECE_BYTES_MAX ||
        piece.size > RECORD_BYTES_MAX - transaction->record_size)
        return -EINVAL;
    transaction->record = gsh_realloc(transaction->record, transaction->record_size + piece.size);
    memcpy(transaction->record + transaction->record_size, piece.data, piece.size);
    transaction->record_size += piece.size;
    return 0;
}

int transaction_add_edit(struct handle *target, struct edit edit)
{
    struct transaction *transaction;

    TRY(transaction_current(&transaction));
    struct staged *last = transaction->created;
    if (!last && transaction->object_count)
        last = transaction->objects[transaction->object_count - 1];
    if (!last || !handle_same(last->body, target))
        return -EPERM;

    uint64_t limit = layout_body_bytes(last->header.blocks, last->header.spill_bytes);
    if (edit.offset % BLOCK_BYTES || edit.length % BLOCK_BYTES || edit.offset > limit ||
        edit.length > limit - edit.offset || transaction->edit_count == TRANSACTION_EDITS_MAX)
        return -EINVAL;
    transaction->edits[transaction->edit_count++] = edit;
    last->edit_count++;
    return 0;
}
