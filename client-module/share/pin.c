#include "client-module/share/pin.h"

#include "common/text.h"

#include <string.h>

enum {
    ID_DIGITS = 2 * VOLUME_ID_BYTES
};

#define BLANKS " \t\r\n"

int pin_parse(const char *given, struct fault *fault)
{
    const char *id;

    if (!given)
        return 0;
    id = given + strspn(given, BLANKS);
    if (strspn(id, "0123456789abcdefABCDEF") == ID_DIGITS &&
        !id[ID_DIGITS + strspn(id + ID_DIGITS, BLANKS)])
        return 0;
    return FAIL(fault, FAULT_USAGE,
                "--volume-id is not a volume id; give the %d hexadecimal digits that 'rtnfs key "
                "list' shows",
                ID_DIGITS);
}

int pin_check(const char *given, const struct record_summary *record, struct fault *fault)
{
    char id[ID_DIGITS + 1];

    TRY(pin_parse(given, fault));
    text_hex(record->volume_id, VOLUME_ID_BYTES, id);
    if (!given || strncasecmp(given + strspn(given, BLANKS), id, ID_DIGITS) == 0)
        return 0;
    return FAIL(fault, FAULT_INTEGRITY,
                "this is not the volume that --volume-id or the saved share names; check the "
                "share's name and the id "
                "with an admin, since the server may have put another volume in its place");
}
