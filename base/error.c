#include "base/base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_INTO(message, format)                \
    do {                                            \
        va_list arguments;                          \
        va_start(arguments, format);                \
        format_message(message, format, arguments); \
        va_end(arguments);                          \
    } while (0)

__attribute__((format(printf, 2, 0))) static void
format_message(struct error *message, const char *format, va_list arguments)
{
    int saved = errno;
    if (vsnprintf(message->text, sizeof message->text, format, arguments) < 0)
        message->text[0] = '\0';
    errno = saved;
}

void error_set_text(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    memcpy(error->text, message.text, strlen(message.text) + 1);
}

int fail_as(struct error *error, enum error_code code)
{
    error->code = code;
    return -1;
}

int fail(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    error_set_text(error, "%s", message.text);
    error->errno_value = 0;
    return fail_as(error, ERROR_OTHER);
}

/* The first part is cut short if need be, since the second holds the cause. */
static void join(struct error *error, const char *first, const char *cause)
{
    error_set_text(error, "%.*s: %s", (int)sizeof error->text / 2, first, cause);
}

static int record_errno(struct error *error, enum error_code code, const char *text)
{
    error->errno_value = errno;
    join(error, text, strerror(errno));
    return fail_as(error, code);
}

int fail_errno(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    return record_errno(error, ERROR_OTHER, message.text);
}

int fail_refused(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    return record_errno(error, ERROR_HOST_REFUSED, message.text);
}

int fail_within(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    join(error, message.text, error->text);
    return -1;
}

static void write_line(const char *program, const char *message)
{
    struct text line = {0};
    text_printf(&line, "%s: ", program);
    text_add_escaped(&line, message, "");
    text_add(&line, "\n");
    (void)write_all(STDERR_FILENO, line.bytes, line.length); /* There is nowhere to report this. */
    text_free(&line);
}

void print_warning(const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    write_line("nsbox", message.text);
}

void print_warning_as(const char *program, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    write_line(program, message.text);
}
