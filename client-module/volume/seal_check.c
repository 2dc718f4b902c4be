#include "client-module/volume/seal_check.h"

#include "client-module/ledger/pins.h"
#include "client-module/volume/read/fetch.h"
#include "keymgmt/peers.h"
#include "object/declaration.h"

/*
 * Returns 1 if the marks are to be pinned. list is NULL if it is not at hand. The first marks that
 * a machine sees are taken on trust, since they may be older than its slot.
 */
static int judge(const struct keyring *keyring, const struct version *version,
                 const struct span *list, const struct seal_pin *pin)
{
    struct header header;

    if (!version->has_seal_marks)
        return pin->marks.count ? VERDICT_SEAL_LOST : 0;
    version_header(version, &header);
    if (!seal_marks_follow(&header.seals, &pin->marks))
        return VERDICT_SEAL_LOST;
    TRY(list ? declarations_match(&header, *list) : 0);
    if (!pin->marks.count)
        return 1;
    if (!list || seal_marks_equal(&header.seals, &pin->marks))
        return 0;
    const int result = declarations_authenticate(keyring, &header, *list, &pin->marks);

    if (result == VERDICT_SEALED && keyring_has_kept(keyring, pin->slot, pin->epoch))
        return VERDICT_SEAL_LOST;
    return result ?: 1;
}

/* A state is noted before it is pinned, so the ledger tells a reply that was merely overtaken. */
static int check(struct volume *volume, const struct version *version, const struct span *list)
{
    struct seal_pin pin = {0};
    struct ledger_entry held;

    if (volume->ledger)
        TRY(ledger_recall_pin(volume->ledger, version->object_id, &pin));
    const int result = judge(volume->keyring, version, list, &pin);

    if (result != VERDICT_SEAL_LOST || !volume->ledger)
        return result;
    TRY(ledger_recall(volume->ledger, version->object_id, &held));
    return held.generation > version->generation ? VERDICT_OVERTAKEN : result;
}

int seal_check_header(struct volume *volume, struct version *version)
{
    const struct span *list = version->spill_bytes ? NULL : &version->meta.extensions;
    const int result = check(volume, version, list);

    if (result == VERDICT_SEALED || result == VERDICT_OVERTAKEN) {
        version->seals_hold = false; /* even with no marks, so that no write builds on it */
        return 0;
    }
    if (result >= 0 && list)
        version->seals_hold = true;
    return result;
}

int seal_check_pin(struct volume *volume, const struct version *version)
{
    struct header header;
    struct seal_pin pin;
    struct peer own;

    if (!volume->ledger || !version->has_seal_marks)
        return 0;
    version_header(version, &header);
    TRY(keyring_own_peer(volume->keyring, &own));
    memcpy(pin.slot, own.public_key, sizeof pin.slot);
    pin.epoch = keyring_facts(volume->keyring).epoch;
    pin.marks = header.seals;
    return ledger_pin(volume->ledger, version->object_id, &pin);
}

int seal_check_list(const struct view *view, struct span list)
{
    struct volume *volume = view->object->volume;
    const int result = check(volume, view->version, &list);

    if (result == VERDICT_SEALED)
        object_log_error(view->object,
                         "its seals have changed since this machine saw them, while this slot had "
                         "no key to check by whom, so it takes no writes; mount once with a slot "
                         "that had, or run 'rtnfs ledger accept'");
    TRY(result > 0 ? seal_check_pin(volume, view->version) : result);
    view->version->seals_hold = true;
    return 0;
}

int seal_check_against(struct store_object *object, struct ledger *ledger)
{
    SCOPED(view_close) struct view view = view_of(object_of(object));
    struct view_env env = *view.env;
    struct seal_pin pin;
    struct span list;

    TRY(ledger_recall_pin(ledger, view.object->id, &pin));
    if (!pin.marks.count)
        return 0;
    env.check_seals = NULL;
    view.env = &env;
    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    int result = fetch_current(&view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1)
                     ?: view_extensions(&view, &list);

    TRY(result == -EACCES ? 0 : result); /* a spill is for those who may read some block */
    result = judge(env.keyring, view.version, result ? NULL : &list, &pin);
    return result == VERDICT_SEALED ? VERDICT_SEAL_LOST : result < 0 ? result : 0;
}
