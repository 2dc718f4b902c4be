/*
 * Room that a server keeps for its next start, which makes files and sockets. Clients need the
 * server in order to delete anything, so a full disk must not keep it down.
 */
#pragma once

/* Before a start: frees the room, if the disk is short of it. */
void spare_room_release(void);
/* After a start or a stop: takes back what it can. FSAL_RTP takes back the blocks. */
void spare_room_take(void);
