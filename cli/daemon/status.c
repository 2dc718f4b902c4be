#include "cli/daemon/status.h"

#include "cli/output.h"
#include "client-module/volume/alarms.h"
#include "client-module/volume/volume.h"
#include "common/clock.h"

enum {
    OUTAGE_SILENCE_S = 5,
    ALARMS_SHOWN = 16, /* so that the worst of paths still fit the control socket's reply */
};

/* An outage hides the rest while it lasts, since it is what fails now. */
static const char *health_of(const struct alarms *alarms, const struct nfs_status *nfs)
{
    if (!nfs->connected || nfs->in_trouble || nfs->silent_ns >= OUTAGE_SILENCE_S * NS_PER_S)
        return "outage";
    return alarms->count ? alarm_kind_name(alarms->latest[0].kind) : "ok";
}

void status_add_integrity(json_t *status, struct store *volume, const struct nfs_status *nfs)
{
    struct ledger *ledger = volume ? volume_ledger(volume) : NULL;
    struct fault trouble = ledger ? ledger_trouble(ledger) : (struct fault){0};
    struct alarms alarms = {0};
    json_t *list = json_array();

    if (volume)
        volume_alarms(volume, &alarms);
    for (size_t i = 0; i < alarms.count && i < ALARMS_SHOWN; i++) {
        const struct alarm *alarm = &alarms.latest[i];

        json_array_append_new(list, json_pack("{sssososI}", "kind", alarm_kind_name(alarm->kind),
                                              "path", json_of_text(alarm->path), "reason",
                                              json_of_text(alarm->reason), "time",
                                              (json_int_t)alarm->time));
    }
    json_object_set_new(status, "health", json_string(health_of(&alarms, nfs)));
    json_object_set_new(status, "alarm_count", json_integer((json_int_t)alarms.raised));
    json_object_set_new(status, "alarms", list);
    json_object_set_new(status, "ledger", json_of_text(ledger ? ledger_folder(ledger) : ""));
    json_object_set_new(status, "ledger_error", json_of_text(trouble.text));
}
