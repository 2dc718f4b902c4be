#include "common/log.h"

#include "common/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static void to_standard_error(enum log_level level, const char *line)
{
    (void)fprintf(stderr, "rtnfs: %s%s\n", level == LOG_LEVEL_WARNING ? "warning: " : "", line);
}

static log_sink *_Atomic current_sink = to_standard_error;

void log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

void log_line(enum log_level level, const char *format, ...)
{
    int saved_errno = errno;
    log_sink *sink = current_sink;
    char raw[2048];
    char line[4096];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(raw, line, sizeof line);
    sink(level, line);
    errno = saved_errno;
}
