/*
 * The policy service: users' requests and connections, the guard's queries, and its answers.
 * Input: a part for each step, whose first byte says what the rest of it is.
 */
#include "common/files.h"
#include "fuzz/fuzz.h"
#include "fuzz/kerberos.h"
#include "fuzz/policy_rig.h"
#include "policy/daemon/answer.h"
#include "policy/rights.h"

#include <string.h>

#define ALICE "alice@R"
#define BOB "bob@R"
#define OWN_FAILURE "the policy service failed"
#define ZEROS "00000000000000000000000000000000"
#define FILE_JSON                                                                                  \
    "\"file\":{\"volume\":\"" ZEROS ZEROS "\",\"object\":\"" ZEROS "\",\"creator\":\"" ALICE "\"}"
#define ABOUT(operation, rest) "{\"op\":\"" operation "\"," FILE_JSON "," rest "}"
#define GROUP(operation) "{\"op\":\"group-" operation "\",\"group\":\"g\",\"members\":[\"bob\"]}"

enum step {
    STEP_ALICE,
    STEP_BOB,
    STEP_QUERY,
    STEP_CONNECTION,
    STEP_RIGHTS, /* an answer that the guard gets */
    STEP_COUNT
};

enum {
    STEPS_MAX = 8,
    SEED_BYTES = 4096,
};

static const struct file_identity file = {.principal = ALICE};

static void check_rules(struct database *database)
{
    int64_t faults = -1;

    REQUIRE(database_number(
                database,
                "SELECT (SELECT count(*) FROM files WHERE ranges = 0"
                "  OR ranges != (SELECT count(*) FROM ranges WHERE file = id)"
                "  OR NOT EXISTS (SELECT 1 FROM ranges WHERE file = id AND first = 0))"
                " + (SELECT count(*) FROM usage"
                "  WHERE ranges != (SELECT total(ranges) FROM files WHERE creator = usage.creator))"
                " + (SELECT count(*) FROM ranges AS r WHERE first > 0 AND (owner, offer, acl) IS"
                "  (SELECT owner, offer, acl FROM ranges WHERE file = r.file AND first < r.first"
                "   ORDER BY first DESC LIMIT 1))",
                NULL, &faults) == 1);
    REQUIRE(faults == 0);
}

static struct span rules_as_text(struct database *database)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    REQUIRE(database_query(database,
                           "SELECT json_array((SELECT json_group_array(json_array(file, first,"
                           "  owner, offer, acl)) FROM ranges), (SELECT group_concat(name ||"
                           "  manager) FROM groups), (SELECT group_concat(name || member) FROM"
                           "  members))",
                           NULL, &row) == 0);
    REQUIRE(database_next(row) == 1);
    return scratch_copy(span_of_text(database_text(row, 0)));
}

static int request(struct policy_service *service, const char *caller, struct span text)
{
    const struct span before = rules_as_text(service->database);
    AUTO(json_decref) json_t *reply = service_execute(service, caller, text);
    const size_t size = json_dumpb(reply, NULL, 0, JSON_COMPACT);
    struct fault fault;

    REQUIRE(size && size + sizeof(uint32_t) <= POLICY_REPLY_BYTES_MAX);
    if (fault_from_json(reply, &fault) == 0)
        return 0;
    REQUIRE(strncmp(fault.text, OWN_FAILURE, strlen(OWN_FAILURE)) != 0);
    REQUIRE(span_equal(rules_as_text(service->database), before));
    return -ECANCELED;
}

/* The shortcut for a whole file must agree with the walk. */
static int use_rights(struct span encoded)
{
    AUTO(rights_release) struct rights *rights = NULL;

    TRY(rights_decode(encoded, &rights));
    const uint64_t reach = rights_reach(rights, RIGHT_READ, RIGHT_READ, 0, BLOCKS_MAX);
    REQUIRE(reach == 0 || reach == rights_reach(rights, RIGHT_READ, RIGHT_READ, 1, BLOCKS_MAX));
    REQUIRE((reach > 0) == (rights_next(rights, RIGHT_READ, RIGHT_READ, 0) == 0));
    REQUIRE(reach == 0 || rights_anywhere(rights, RIGHT_READ, 1) & RIGHT_READ);
    return 0;
}

static int query(struct policy_service *service, struct span text)
{
    struct writer out = scratch_writer(SEED_BYTES);

    REQUIRE(answer_query(service, text, &out) == 0);
    if (out.data[0])
        return -EBADMSG;
    if (text.data[0] == QUERY_RIGHTS)
        REQUIRE(use_rights(span_of(out.data + 1, out.size - 1)) == 0);
    return 0;
}

/* Succeeds if each call that was answered was accepted. */
static int converse(struct policy_service *service, struct span sent)
{
    struct reader in = reader_of(rig_converse(service, sent));
    uint32_t mark;

    do {
        struct reply_header header;
        struct reader reply;

        TRY(reader_u32(&in, &mark));
        REQUIRE(reader_span(&in, mark ^ LAST_FRAGMENT, &reply.rest) == 0);
        REQUIRE(reply_header_decode(&reply, &header) == 0);
        if (!header.accepted || header.status)
            return -EACCES;
    } while (in.rest.size);
    return 0;
}

static int take_step(struct policy_service *service, struct span part)
{
    struct reader in = reader_of(part);

    switch (take_u8(&in) % STEP_COUNT) {
    case STEP_ALICE:
        return request(service, ALICE, in.rest);
    case STEP_BOB:
        return request(service, BOB, in.rest);
    case STEP_QUERY:
        return query(service, in.rest);
    case STEP_CONNECTION:
        return converse(service, in.rest);
    default:
        return use_rights(in.rest);
    }
}

int fuzz_one(struct span input)
{
    SCOPED(rig_leave) struct policy_service service = rig_enter();
    struct reader in = reader_of(input);
    int result = 0;

    for (int i = 0; i < STEPS_MAX && in.rest.size; i++)
        result = take_step(&service, take_part(&in)) ?: result;
    check_rules(service.database);
    return result;
}

static void put_request(struct writer *out, enum step caller, const char *text)
{
    writer_u8(out, caller);
    writer_copy(out, text, strlen(text));
    end_part(out);
}

static void put_query(struct writer *out, enum query kind)
{
    struct file_key key;

    REQUIRE(identity_key(&file, &key) == 0);
    writer_u8(out, STEP_QUERY);
    writer_u8(out, kind);
    if (kind <= QUERY_NOTE_REMOVAL) {
        identity_encode(out, &file);
        writer_name(out, BOB);
    }
    if (kind == QUERY_DENIED) {
        writer_name(out, "read");
        writer_u64(out, 1);
    }
    if (kind >= QUERY_END)
        writer_copy(out, &key, sizeof key);
    if (kind == QUERY_NOTE_REMOVAL || kind >= QUERY_END)
        writer_opaque(out, span_of_text("token"));
    end_part(out);
}

static void put_inheritance(struct writer *out)
{
    struct file_identity heir = file;

    heir.object_id[0] ^= 1;
    writer_u8(out, STEP_QUERY);
    writer_u8(out, QUERY_INHERIT);
    identity_encode(out, &file);
    writer_name(out, ALICE);
    identity_encode(out, &heir);
    end_part(out);
}

static void seed_connection(void)
{
    struct writer arguments = scratch_writer(SEED_BYTES);
    struct writer out = scratch_writer(SEED_BYTES);

    writer_u8(&out, STEP_CONNECTION);
    struct channel channel = kerberos_put_handshake(&out, POLICY_PROGRAM, POLICY_VERSION, ALICE);
    writer_padded(&arguments, span_of_text(GROUP("create")));
    kerberos_put_call(
        &out, &channel, (struct call_numbers){1, 1, CONTROL_DATA},
        &(struct rpc_request){POLICY_PROCEDURE, .arguments = writer_span(&arguments)});
    seed(&out);
}

static void seed_rights(void)
{
    struct writer out = scratch_writer(SEED_BYTES);

    writer_u8(&out, STEP_RIGHTS);
    rights_encode_run(&out, 0, RIGHT_BY_MODE);
    rights_encode_run(&out, 4, RIGHT_READ);
    rights_encode_summary(&out, &(struct rights_summary){.rules_end = 5});
    seed(&out);
}

void fuzz_prepare(void)
{
    static const char *const requests[] = {
        ABOUT("grant", "\"entries\":[[\"bob\",\"write\"]],\"until\":1800000000"),
        ABOUT("revoke", "\"entries\":[[\"bob\",\"write\"]],\"length\":9"),
        ABOUT("clear", "\"blocks\":[3,4]"),
        ABOUT("show", "\"from\":1"),
        ABOUT("explain", "\"who\":\"bob\""),
        GROUP("add"),
        GROUP("remove"),
        GROUP("show"),
    };
    struct writer start = scratch_writer(SEED_BYTES);
    struct writer out;

    rig_start(ALICE " 1 1\n" BOB " 2 2\n");
    put_request(&start, STEP_ALICE, GROUP("create"));
    put_request(
        &start, STEP_ALICE,
        ABOUT("set", "\"blocks\":[2,5],\"entries\":[[\"@g\",\"read\"],[\"bob\",\"write\"]]"));
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        out = start;
        put_request(&out, STEP_ALICE, requests[i]);
        seed(&out);
    }
    out = start;
    put_request(&out, STEP_ALICE, ABOUT("give", "\"blocks\":[1,3],\"who\":\"bob\""));
    put_request(&out, STEP_BOB, ABOUT("accept", "\"blocks\":[1,2]"));
    seed(&out);
    for (enum query kind = QUERY_RIGHTS; kind <= QUERY_SPARE; kind++) {
        out = start;
        put_query(&out, QUERY_NOTE_REMOVAL);
        put_query(&out, kind);
        seed(&out);
    }
    out = start;
    put_inheritance(&out);
    put_inheritance(&out);
    seed(&out);
    seed_connection();
    seed_rights();
}
