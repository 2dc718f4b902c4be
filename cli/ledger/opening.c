#include "cli/ledger/opening.h"

#include "cli/output.h"
#include "cli/verify_report.h"
#include "common/text.h"
#include "tools/verify/wording.h"

#include <stdio.h>
#include <string.h>

void opening_clear(struct opening *opening)
{
    differences_clear(&opening->found);
    published_free_scoped(&opening->published);
    ledger_close_scoped(&opening->ledger);
    session_clear(&opening->session);
    json_decref(opening->differences);
}

int opening_parse(struct opening *opening, struct usage usage, const struct option_spec *extra,
                  int argc, char **argv, struct fault *fault)
{
    const char *arguments[2] = {0};
    bool as_json = false;
    const struct option_spec specs[] = {
        SESSION_OPTIONS(opening->session),          OPTION_JSON(&as_json),
        extra ? extra[0] : (struct option_spec){0}, extra ? extra[1] : (struct option_spec){0},
        extra ? extra[2] : (struct option_spec){0}, {0},
    };

    usage.options = specs;
    TRY(options_parse(&usage, argc, argv, arguments, fault));
    opening->differences = as_json ? json_array() : NULL;
    if (as_json && !opening->differences)
        return -ENOMEM;
    opening->session.share.text = arguments[0];
    opening->file = arguments[1] && strcmp(arguments[1], "-") != 0 ? arguments[1] : NULL;
    return 0;
}

const char *difference_title(enum verdict verdict)
{
    if (verdict == VERDICT_DAMAGED)
        return "damaged";
    if (verdict == VERDICT_SEAL_LOST)
        return "seal changed";
    return verdict == VERDICT_FORK ? "different history" : "went back";
}

const char *difference_kind(enum verdict verdict)
{
    if (verdict == VERDICT_SOUND || verdict == VERDICT_DAMAGED)
        return verdict ? "damaged" : NULL;
    if (verdict == VERDICT_SEAL_LOST)
        return "seal-changed";
    return verdict == VERDICT_FORK ? "different-history" : "went-back";
}

int opening_collect(struct opening *opening, json_t *item)
{
    return json_array_append_new(opening->differences, item) ? -ENOMEM : 0;
}

int opening_collect_record(struct opening *opening, enum verdict verdict)
{
    return opening_collect(opening,
                           json_pack("{ssss}", "kind", difference_kind(verdict), "of", "record"));
}

static int show_object(void *context, enum verdict verdict, const uint8_t *object_id,
                       const char *path)
{
    struct opening *opening = context;
    char id[2 * OBJECT_ID_BYTES + 1];

    text_hex(object_id, OBJECT_ID_BYTES, id);
    if (opening->differences) {
        json_t *item =
            json_pack("{ssssss}", "kind", difference_kind(verdict), "of", "object", "id", id);

        TRY(opening_collect(opening, item));
        return report_set_path(item, "path", "path_hex", path);
    }
    if (path)
        wording_print(stdout, difference_title(verdict), ": ", path);
    else
        printf("%s: object %s, whose name was not found", difference_title(verdict), id);
    putchar('\n');
    return 0;
}

int opening_open(struct opening *opening, bool any_volume, struct fault *fault)
{
    struct session *session = &opening->session;
    struct share *share = &session->share;

    share->no_ledger = true;
    TRY(session_open(session, share->text, fault));
    share_ledger_key(share, opening->share_key);
    if (!any_volume && !share->volume_id)
        TRY(ledger_check_share(opening->share_key, session->record.summary.volume_id, fault));
    TRY(ledger_open(session->record.summary.volume_id, &opening->ledger, fault));
    opening->found = (struct differences){
        .ledger = opening->ledger,
        .share = opening->share_key,
        .record = span_of(session->stored, session->stored_size),
        .remote = share_remote(share),
        .keyring = session->keyring,
        .show = show_object,
        .context = opening,
    };
    return 0;
}

int opening_read_published(struct opening *opening, enum published_depth depth, struct fault *fault)
{
    if (opening->published)
        published_free(TAKE(opening->published));
    TRY(published_new(opening->found.remote, opening->session.keyring, opening->ledger,
                      &opening->published));
    if (published_read(opening->published, depth, fault) < 0 &&
        !published_is_refused(opening->published))
        return -ECANCELED;
    *fault = (struct fault){0};
    return 0;
}

int ledger_print_json(json_t *report)
{
    if (!report)
        return -ENOMEM;
    output_print_json(report);
    json_decref(report);
    return 0;
}
