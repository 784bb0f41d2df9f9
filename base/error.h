/* Failures travel as text. A function that can fail returns -1 and fills a struct error. */
#pragma once

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

enum exit_status {
    EXIT_TIMEOUT = 124,
    EXIT_SETUP = 125, /* the command never ran */
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
};

struct error {
    char text[2048];
};

/* All three return -1 and leave errno alone. The arguments may include error->text itself. */
int fail(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Appends ": " and the system's reason. */
int fail_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Puts the text and ": " before an error that is already there. */
int fail_within(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* One line on standard error, after "nsbox: ", escaped so that it cannot drive a terminal. */
void say(const char *format, ...) PRINTF_LIKE(1);
/* The same under another program's name. */
void say_as(const char *program, const char *format, ...) PRINTF_LIKE(2);
