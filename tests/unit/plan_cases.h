/* Checks of the plan that flags come to, on a host that is described by a string. */
#pragma once

#include "launcher/resolve/resolve.h" /* before cmocka, which has a macro named fail */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/*
 * `files` adds to a host that has /dev/null, /proc, /home/me and the start directory /p. Its words
 * are FILE, DIRECTORY/, LINK>TARGET and FILE=CONTENT (with _ for a space); the directories on the
 * way are implied, and "-PATH" takes one of the host's own away. A word may end in ":" and letters:
 *
 *   d device   s socket   h placeholder   t shared and sticky   o another user's
 *   r cannot be listed   x cannot be searched   w cannot be written   m on a read-only mount
 *   e gives an I/O error   g of another group, so its mode holds in a user namespace too
 */
struct plan_case {
    const char *files, *flags;
    const char *variables[6]; /* besides HOME=/home/me */
    bool is_root;
    int landlock_abi;
};

/*
 * The plan is shown as "step path; step path; ". Each part of `expected` between "|" must be in it,
 * or with a leading "!" must not. A plan that is refused is shown as "error: " and the message.
 */
void check_plan(struct plan_case plan_case, const char *expected);
/* The same for the line that --explain prints. */
void check_explain(struct plan_case plan_case, const char *path, const char *expected);

#define CHECK_PLAN(the_files, the_flags, expected) \
    check_plan((struct plan_case){.files = (the_files), .flags = (the_flags)}, expected)
