#include "common/log.h"

#include "common/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    RAW_BYTES_MAX = 2048
};

static void to_standard_error(enum log_level level, const char *line)
{
    (void)fprintf(stderr, "rtnfs: %s%s\n", level == LOG_LEVEL_WARNING ? "warning: " : "", line);
}

static log_sink *_Atomic private_sink = to_standard_error;
static log_sink *_Atomic shared_sink;

void log_set_sink(log_sink *sink)
{
    private_sink = sink;
}

void log_set_shared_sink(log_sink *sink)
{
    shared_sink = sink;
}

static void __attribute__((format(printf, 3, 4)))
emit(log_sink *sink, enum log_level level, const char *format, ...)
{
    int saved_errno = errno;
    char raw[RAW_BYTES_MAX];
    char line[2 * RAW_BYTES_MAX];
    va_list arguments;

    if (!sink)
        return;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(raw, line, sizeof line);
    sink(level, line);
    errno = saved_errno;
}

void log_line(enum log_level level, const char *format, ...)
{
    char text[RAW_BYTES_MAX];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    emit(shared_sink, level, "%s", text);
    emit(private_sink, level, "%s", text);
}

void log_about(enum log_level level, struct log_subject subject, const char *format, ...)
{
    const char *topic = subject.topic ? subject.topic : "";
    char text[RAW_BYTES_MAX];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    emit(shared_sink, level, "%s%s: %s", topic, subject.alias, text);
    if (shared_sink)
        emit(private_sink, level, "%s%s: %s (%s)", topic, subject.name, text, subject.alias);
    else
        emit(private_sink, level, "%s%s: %s", topic, subject.name, text);
}
