/*
 * The handles that clients hold. The FSAL below takes any handle on its file system, and a file's
 * does not tell where it lies. So each gets a tag: its volume's id, and a MAC under a key of the
 * export's. A client thus reaches only what a look-up has led to. Thread-safe.
 */
#pragma once

#include "ganesha-fsal/members.h"

/* Reads the key of op_ctx's export, or makes one. Needs its temp directory and its journal. */
MUST_CHECK int wire_open(struct handle *root);

/* Fills a buffer whose length is its room. The export's root has no tag. */
MUST_CHECK int wire_encode(struct handle *handle, struct gsh_buffdesc *wire);
/* The same for any bytes. */
MUST_CHECK int wire_tag(struct span bare, const struct members *volume, struct gsh_buffdesc *wire);
/* These two are for a whole NFS handle, which a batch and its reply carry as bytes. */
MUST_CHECK int wire_make(struct handle *handle, struct members *volume, struct wire_handle *out);
/* -ESTALE unless it leads to an object in that volume. */
MUST_CHECK int wire_find(struct span whole, struct members *volume, struct handle **out);

/* For LOOKUPP, MDCACHE keeps a parent's handle as clients get it, and passes it for a bare one. */
void wire_untag(struct gsh_buffdesc *host);
/*
 * Takes the tag off, and gives its volume, which is NULL for the export's root. -ESTALE for a
 * handle that leads to none.
 */
MUST_CHECK int wire_decode(struct gsh_buffdesc *wire, struct members **volume);
