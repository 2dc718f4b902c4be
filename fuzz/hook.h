/* The parsers of the hook, driven as ntirpc drives them. Includes nothing of Ganesha. */
#pragma once

#include "rpcsec_gss/body.h"

/* Starts a new connection, on which the first piece of each record mark has 0 to 3 bytes. */
void hook_connect(size_t first_piece);
/* Gives the next record, with its fragments joined. Fails where the connection would end. */
MUST_CHECK int hook_next_record(struct reader *stream, struct span *out);

/* Reads a body as Ganesha's decoders would. False unless it has exactly that size. */
bool hook_read_body(const struct body *body, uint8_t *out, size_t size);
