/* Makes a passphrase cheap to stretch. A slot holds its cost, so any rtnfs opens it as cheaply. */
#include "keymgmt/stretch.h"

int __real_stretch_choose(struct stretch *out);
int __wrap_stretch_choose(struct stretch *out);

int __wrap_stretch_choose(struct stretch *out)
{
    TRY(__real_stretch_choose(out));
    out->memory_kib = 64;
    return 0;
}
