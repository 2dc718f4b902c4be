/* The lines of a file of settings, as people write them. server.conf and profiles share this. */
#pragma once

#include "common/buffer.h"

/* Cuts the first line off the text. It ends with LF, CRLF or CR. *rest is NULL after the last. */
char *setting_take_line(char **rest);

/*
 * Gives what inih is to parse of a line: no comment, and no space at either end. Text that was
 * pasted from a web page has no-break spaces, which count as spaces. It changes the line.
 */
char *setting_trim(char *line);

/* The value without the single or double quotes around it. */
struct span setting_unquote(const char *value);
