/* One line per event. Control characters are escaped, so a name cannot forge a line. */
#pragma once

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
};

typedef void log_sink(enum log_level level, const char *line);

/* The default sink writes "rtnfs: line" to standard error. Thread-safe. */
void log_set_sink(log_sink *sink);
/* Adds a sink that other people may read, such as syslog. It gets aliases in place of names. */
void log_set_shared_sink(log_sink *sink);
/* The line must hold no name from inside a mount: log_about is for those. */
void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

struct log_subject {
    const char *topic; /* starts the line; may be NULL */
    const char *name;
    const char *alias; /* tells nothing of the name */
};

/* Logs "name: text". If there is a shared sink, the other's line ends with the alias too. */
void log_about(enum log_level level, struct log_subject subject, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
