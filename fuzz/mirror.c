/*
 * What a mirror takes from a server, and an import from a mirror. Input: a byte whose last bit
 * chooses between a page of a listing and a bundle of rules, and that.
 */
#include "format/listing.h"
#include "fuzz/fuzz.h"
#include "policy/bundle.h"

#include <string.h>

static struct span encoded(const struct listing_page *page)
{
    struct writer out = scratch_writer(8191);

    listing_encode(&out, page);
    REQUIRE(writer_end(&out) == 0);
    return writer_span(&out);
}

static int check_name(json_t *who, void *groups)
{
    const char *name = json_string_value(who);

    REQUIRE(strlen(name) < 256 && !strpbrk(name, " \n"));
    REQUIRE(*name != '@' || (json_object_get(groups, name + 1) && group_name_is_valid(name + 1)));
    return 0;
}

int fuzz_one(struct span input)
{
    static struct listing_page page;
    struct reader in = reader_of(scratch_copy(input));
    AUTO(json_decref) json_t *bundle = NULL;

    if (take_u8(&in) & 1) {
        TRY(bundle_parse(in.rest, &bundle));
        return bundle_each_name(json_object_get(bundle, "files"), check_name,
                                json_object_get(bundle, "groups"));
    }
    TRY(listing_decode(in.rest, &page));
    REQUIRE(span_equal(encoded(&page), in.rest));
    return 0;
}

void fuzz_prepare(void)
{
    static const struct listing_page page = {
        true,
        LISTING_START,
        3,
        {{"file", LISTED_FILE, 0644, 1, {"key"}, "digest"},
         {"directory", LISTED_DIRECTORY, 01777, 255, {"key"}, "digest"},
         {"absent", .kind = LISTED_ABSENT}}};

    json_object_seed(1);
    seed_kind(0, encoded(&page));
    seed_kind(1,
              span_of_text("{\"version\":1,\"volume\":"
                           "\"0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\","
                           "\"time\":1,\"missing\":0,\"names\":2,\"objects\":1,"
                           "\"schedule\":\"1h:2d\",\"files\":[{\"object\":"
                           "\"0123456789abcdef0123456789abcdef\",\"creator\":\"a@R\",\"ranges\":[["
                           "0,null,null,null],"
                           "[4,\"b@R\",\"c@R\",[[\"@g\",\"read\",0],[\"a@R\",\"write\",9]]]]}],"
                           "\"groups\":{\"g\":{\"manager\":\"a@R\",\"members\":[\"b@R\"]}}}"));
}
