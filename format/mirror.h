/* What a mirror's folder has beside the volume (docs/reference/mirror.md). */
#pragma once

/* In its root. */
#define MIRROR_FOLDER "rtnfs.mirror"
/* In there: policy/bundle.h. */
#define MIRROR_BUNDLE "rules.json"
/* On each body: the mode that the server gave the object, in 2 bytes. */
#define MIRROR_MODE_XATTR "user.rtnfs.mode"

/* For a reader that finds no record. It takes the folder's path. */
#define MIRROR_CUT_SHORT                                                                           \
    "the mirror in %.400s was cut short; run 'rtnfs mirror --finish' on that folder, which needs " \
    "no server or key"
