/* Checks of what a policy file and flags come to, run in a scratch directory that is shown as "@".
 */
#pragma once

#include "base/base.h" /* before cmocka, which has a macro named fail */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define FILESYSTEM "[filesystem]\n"
#define NETWORK "[network]\n"
#define PROCESS "[process]\n"

/* `expected` is the policy as policy_text.h shows it; or "!" and a part of the error, which
 * must never hold the password "hunter2". */
struct policy_case {
    const char *file; /* saved as p.ini and loaded, unless NULL */
    const char *expected;
    const char *flags[8];
    const char *variables[5]; /* besides HOME=/home/me */
};

/* Fixtures. The directory holds files named "two words", "o'brien", "app/[id]", "{x}" and "~/x". */
int enter_policy_directory(void **state);
int leave_policy_directory(void **state);

void check_policy_cases(const struct policy_case *cases, size_t count);

#define CHECK_POLICIES(...)                                      \
    do {                                                         \
        const struct policy_case cases[] = {__VA_ARGS__};        \
        check_policy_cases(cases, sizeof cases / sizeof *cases); \
    } while (0)

/* The expected result may be followed by .flags or .variables. */
#define CASE(text, ...)                       \
    {                                         \
        .file = text, .expected = __VA_ARGS__ \
    }
#define FLAGS(result, ...)                           \
    {                                                \
        .expected = result, .flags = { __VA_ARGS__ } \
    }
