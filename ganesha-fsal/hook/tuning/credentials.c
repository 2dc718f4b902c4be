/*
 * FSAL_VFS takes on the caller's ids and gives them up again for each write, in six system calls
 * that cost more than a small write does. A transaction has dozens in a row.
 */
#include "ganesha-fsal/compat.h"

#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/tuning/credentials.h"

static _Thread_local bool holding;
static _Thread_local bool taken;

EXPORTED void fsal_set_credentials(const struct user_cred *creds)
{
    if (!taken)
        NEXT(fsal_set_credentials)(creds);
    taken = holding;
}

EXPORTED void fsal_restore_ganesha_credentials(void)
{
    if (!holding)
        NEXT(fsal_restore_ganesha_credentials)();
}

void credentials_hold(bool hold)
{
    holding = hold;
    if (!hold && taken)
        fsal_restore_ganesha_credentials();
    taken = false;
}
