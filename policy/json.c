#include "policy/json.h"

#include "common/text.h"

#include <time.h>

json_t *json_of_identity(const struct file_identity *identity)
{
    char volume[2 * VOLUME_ID_BYTES + 1];
    char object[2 * OBJECT_ID_BYTES + 1];

    text_hex(identity->volume_id, VOLUME_ID_BYTES, volume);
    text_hex(identity->object_id, OBJECT_ID_BYTES, object);
    return json_pack("{ssssss}", "volume", volume, "object", object, "creator",
                     identity->principal);
}

json_t *json_of_time(int64_t seconds)
{
    const time_t moment = seconds;
    char text[64];
    struct tm parts;

    if (!gmtime_r(&moment, &parts) || !strftime(text, sizeof text, "%FT%TZ", &parts))
        return NULL;
    return json_string(text);
}

json_t *json_of_fault(const struct fault *fault)
{
    char text[sizeof fault->text];

    text_escape(fault->text, text, sizeof text);
    return json_pack("{siss}", "exit", fault->kind, "error", text);
}

int identity_from_json(json_t *value, struct file_identity *out)
{
    const char *volume;
    const char *object;
    const char *creator;

    if (json_unpack(value, "{ssssss!}", "volume", &volume, "object", &object, "creator",
                    &creator) ||
        text_unhex(volume, out->volume_id, VOLUME_ID_BYTES) < 0 ||
        text_unhex(object, out->object_id, OBJECT_ID_BYTES) < 0 || !*creator ||
        text_format(out->principal, sizeof out->principal, "%s", creator) < 0)
        return -EBADMSG;
    return 0;
}

int fault_from_json(json_t *reply, struct fault *fault)
{
    const char *text;
    int kind;

    if (json_unpack(reply, "{siss}", "exit", &kind, "error", &text))
        return 0;
    return FAIL(fault, kind > FAULT_NONE && kind <= FAULT_DENIED ? kind : FAULT_OTHER, "%s", text);
}
