#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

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

int fail(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    *error = message;
    return -1;
}

/* The first part is cut short if need be, since the second holds the cause. */
static int join(struct error *error, const char *first, const char *cause)
{
    return fail(error, "%.*s: %s", (int)sizeof error->text / 2, first, cause);
}

int fail_errno(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    return join(error, message.text, strerror(errno));
}

int fail_within(struct error *error, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    return join(error, message.text, error->text);
}

static void write_line(const char *program, const char *message)
{
    struct text line = {0};
    text_printf(&line, "%s: ", program);
    text_add_escaped(&line, message, "");
    text_add(&line, "\n");
    (void)write_all(STDERR_FILENO, line.bytes, line.length); /* nowhere left to complain */
    text_free(&line);
}

void say(const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    write_line("nsbox", message.text);
}

void say_as(const char *program, const char *format, ...)
{
    struct error message;
    FORMAT_INTO(&message, format);
    write_line(program, message.text);
}
