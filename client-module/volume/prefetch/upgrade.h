/* Write leases on what a burst is likely to change next. */
#pragma once

#include "client-module/volume/objects.h"

/*
 * For a burst that has had to wait for a write lease. If that keeps happening, it asks for them on
 * more and more of what was last looked at, since programs such as git check files before they
 * change them. Blocks for a round trip.
 */
void upgrade_after_miss(struct volume *volume);
