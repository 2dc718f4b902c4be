#include "common/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void fault_set(struct fault *fault, enum fault_kind kind, const char *format, ...)
{
    char text[sizeof fault->text]; /* the old text may be one of the arguments */
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fault->kind = kind;
    memcpy(fault->text, text, strlen(text) + 1);
}
