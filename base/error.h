/*
 * A function that can fail returns -1 and fills in a struct error. The text is for the user alone;
 * a caller that has to tell failures apart looks at the code or at the errno.
 */
#pragma once

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

enum exit_status {
    EXIT_TIMEOUT = 124,
    EXIT_SETUP = 125, /* the command never ran */
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
};

enum error_code {
    ERROR_OTHER,
    /* The first use of a namespace or a privilege failed. doctor/diagnosis.h can say why. */
    ERROR_HOST_REFUSED,
};

/* It holds no pointer and the text comes last, so that it can be sent to another process. */
struct error {
    enum error_code code;
    int errno_value; /* 0 if no system call failed */
    char text[2048];
};

/* All of these return -1 and leave errno alone. The arguments may include error->text itself. */
int fail(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Records errno, and appends ": " and its description. */
int fail_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* fail_errno with the code ERROR_HOST_REFUSED. */
int fail_refused(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* These change one part of an error that is already there, and keep the rest. */
int fail_as(struct error *error, enum error_code code);
/* Puts the text and ": " before the old text. */
int fail_within(struct error *error, const char *format, ...) PRINTF_LIKE(2);
void error_set_text(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* One line on standard error, after "nsbox: ", escaped so that it cannot drive a terminal. */
void say(const char *format, ...) PRINTF_LIKE(1);
/* The same under another program's name. */
void say_as(const char *program, const char *format, ...) PRINTF_LIKE(2);
