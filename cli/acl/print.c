#include "cli/acl/print.h"

#include "cli/output.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static bool field_is(const json_t *object, const char *key, const char *text)
{
    const char *value = json_string_value(json_object_get(object, key));

    return value && strcmp(value, text) == 0;
}

static void print_field(const char *before, const json_t *object, const char *key)
{
    fputs(before, stdout);
    output_print_name(json_object_get(object, key));
}

int acl_compare_blocks(const json_t *a, const json_t *b)
{
    const json_int_t left = json_integer_value(json_object_get(a, "first"));
    const json_int_t right = json_integer_value(json_object_get(b, "first"));

    return (left > right) - (left < right);
}

void acl_print_blocks(const json_t *item)
{
    const json_t *last = json_object_get(item, "last");

    printf("blocks %lld-", json_integer_value(json_object_get(item, "first")));
    if (json_is_integer(last))
        printf("%lld", json_integer_value(last));
    else
        fputs("end", stdout);
}

static void print_entry(const json_t *entry)
{
    print_field("", entry, "who");
    print_field(":", entry, "right");
    if (json_is_string(json_object_get(entry, "until")))
        print_field(json_is_true(json_object_get(entry, "expired")) ? " expired " : " until ",
                    entry, "until");
}

static void print_acl(const json_t *acl)
{
    if (!json_array_size(acl))
        fputs(json_is_array(acl) ? "owner only" : "mode bits", stdout);
    for (size_t i = 0; i < json_array_size(acl); i++) {
        fputs(i ? ", " : "", stdout);
        print_entry(json_array_get(acl, i));
    }
}

static void print_sealed(const json_t *range)
{
    const json_t *readers = json_object_get(range, "readers");

    acl_print_blocks(range);
    print_field(": sealed by ", range, "owner");
    for (size_t i = 0; i < json_array_size(readers); i++) {
        fputs(i ? ", " : " for ", stdout);
        output_print_name(json_array_get(readers, i));
    }
    if (json_is_string(json_object_get(range, "offered_to")))
        print_field("; offered to ", range, "offered_to");
    if (!field_is(range, "state", "sealed"))
        print_field("; not finished ", range, "state");
    if (!field_is(range, "key", "open"))
        fputs(field_is(range, "key", "closed") ? "; closed to you" : "; forged", stdout);
    putchar('\n');
}

void acl_print_rules(const json_t *shown)
{
    const json_t *rules = json_object_get(shown, "rules");
    const json_t *sealed = json_object_get(shown, "sealed");

    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);

        acl_print_blocks(rule);
        print_field(": owner ", rule, "owner");
        if (json_is_string(json_object_get(rule, "offered_to")))
            print_field(", offered to ", rule, "offered_to");
        fputs("; ", stdout);
        print_acl(json_object_get(rule, "acl"));
        putchar('\n');
    }
    print_field(json_array_size(rules) ? "other blocks: owner " : "no rules: owner ", shown,
                "owner");
    puts("; mode bits");
    if (json_is_null(sealed))
        puts("some blocks are sealed, and you may not see which");
    for (size_t i = 0; i < json_array_size(sealed); i++)
        print_sealed(json_array_get(sealed, i));
}

/* On the server, the creator's bits are always open, and each user has a group of their own. */
static mode_t bits_for(const json_t *about, const char *creator, mode_t mode)
{
    return field_is(about, "who", creator) ? S_IRWXO : mode & S_IRWXO;
}

static bool writes_as_editor(const json_t *decision, mode_t mode)
{
    return field_is(decision, "reason", "mode") && (mode & S_IROTH) && !(mode & S_IWOTH) &&
           json_is_true(json_object_get(decision, "may_edit"));
}

static void apply_role(json_t *decision, mode_t mode)
{
    const bool only_reads =
        field_is(decision, "role", "reader") || field_is(decision, "role", "contributor");
    const char *right = NULL;

    if (writes_as_editor(decision, mode))
        right = "write";
    else if (field_is(decision, "role", "mirror") ||
             (only_reads && field_is(decision, "right", "write only")))
        right = "none";
    else if (only_reads && field_is(decision, "right", "write"))
        right = "read";
    if (right)
        json_object_update_new(decision, json_pack("{ssss}", "right", right, "reason", "role"));
    json_object_del(decision, "may_edit");
}

void acl_apply_mode(json_t *explained, const char *creator, mode_t mode)
{
    const json_t *ranges = json_object_get(explained, "ranges");
    const mode_t bits = bits_for(explained, creator, mode);
    const char *right = bits & S_IROTH ? "read" : "none";

    if (bits & S_IWOTH)
        right = bits & S_IROTH ? "write" : "write only";
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        if (field_is(json_array_get(ranges, i), "reason", "mode"))
            json_object_set_new(json_array_get(ranges, i), "right", json_string(right));
        apply_role(json_array_get(ranges, i), mode);
    }
    json_object_set_new(explained, "mode", json_sprintf("%04o", mode & ALLPERMS));
}

static void print_reason(const json_t *explained, const json_t *range)
{
    const json_t *rule = json_object_get(range, "rule");

    if (field_is(range, "reason", "mode")) {
        print_field("by the mode bits ", explained, "mode");
        fputs(", since there is no ACL", stdout);
        return;
    }
    if (field_is(range, "reason", "role")) {
        print_field("by their role as ", range, "role");
        return;
    }
    if (field_is(range, "reason", "owner")) {
        fputs("as the owner", stdout);
        return;
    }
    if (field_is(range, "reason", "entry")) {
        fputs("by ", stdout);
        print_entry(json_object_get(range, "entry"));
    } else {
        fputs("with no live entry", stdout);
    }
    fputs(" in the rule for ", stdout);
    acl_print_blocks(rule);
    if (!field_is(range, "reason", "entry")) {
        fputs(" (", stdout);
        print_acl(json_object_get(rule, "acl"));
        putchar(')');
    }
}

void acl_print_decisions(const json_t *explained)
{
    const json_t *ranges = json_object_get(explained, "ranges");

    for (size_t i = 0; i < json_array_size(ranges); i++) {
        const json_t *range = json_array_get(ranges, i);

        acl_print_blocks(range);
        print_field(": ", range, "right");
        fputs(", ", stdout);
        print_reason(explained, range);
        putchar('\n');
    }
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "?";
}

static int refuse_remaining(const json_t *item, const char *right, struct fault *fault)
{
    const char *how = "as its owner; only 'rtnfs acl give' changes that";
    const char *group = "";

    if (field_is(item, "reason", "mode") && json_is_true(json_object_get(item, "may_edit"))) {
        how = "as an editor, since it has no ACL; name those who may with 'rtnfs acl set'";
    } else if (field_is(item, "reason", "mode")) {
        how = "by the mode bits, since it has no ACL; name those who may with 'rtnfs acl set', or "
              "use chmod";
    } else if (field_is(item, "reason", "offer")) {
        how = "by accepting it; withdraw the offer by naming yourself in 'rtnfs acl give'";
    } else if (field_is(item, "reason", "entry")) {
        group = text_of(json_object_get(item, "entry"), "who");
        how = "; revoke that too, or use 'rtnfs group remove'";
    }
    return FAIL(fault, FAULT_OTHER,
                "%.255s has no such entry left, but can still %s block %lld %s%.80s%s",
                text_of(item, "who"), right, json_integer_value(json_object_get(item, "first")),
                *group ? "through " : "", group, how);
}

int acl_require_revoked(const json_t *remaining, const char *creator, mode_t mode,
                        struct fault *fault)
{
    for (size_t i = 0; i < json_array_size(remaining); i++) {
        const json_t *item = json_array_get(remaining, i);
        const mode_t held =
            field_is(item, "reason", "mode") ? bits_for(item, creator, mode) : S_IRWXO;

        if (field_is(item, "revoked", "read") && (held & S_IROTH))
            return refuse_remaining(item, "read", fault);
        if ((held & S_IWOTH) || writes_as_editor(item, mode))
            return refuse_remaining(item, "write", fault);
    }
    return 0;
}
