/* Directories that ignore letter case, and give all spellings one dentry. */
#include "tests/unit/plan_cases.h"

static void rules_add_up_however_they_are_spelled(void **state)
{
    (void)state;
    CHECK_PLAN("/fold/App/src/x", "--allow-write=/fold/APP --deny-write=/fold/app/SRC",
               "bind /fold/App rw|protect /fold/App/src|!APP|!SRC");
    CHECK_PLAN("/fold/a/x",
               "--allow-write=/fold/a --deny-write=/fold/a/New --deny-write=/fold/a/NEW",
               "hold /fold/a/New|!NEW");
}

static void globs_ignore_case_only_there(void **state)
{
    (void)state;
    CHECK_PLAN("/fold/a/B.KEY /fold/a/Ключ /p/B.KEY",
               "--deny-read=/fold/**/[a-c].key --deny-read=/fold/a/кл* --deny-read=/p/*.key",
               "hide /fold/a/B.KEY|hide /fold/a/Ключ|!hide /p/B.KEY");
}

static void so_do_protected_names(void **state)
{
    (void)state;
    CHECK_PLAN("/fold/a/b/.VSCode/ /fold/a/c/.GIT/Hooks/ /p/b/.VSCode/",
               "--allow-write=/fold/a --allow-write=/p",
               "protect /fold/a/b/.VSCode|protect /fold/a/c/.GIT/Hooks|!/p/b/.VSCode");
    CHECK_PLAN("/fold/.VSCode/x/", "--allow-write=/fold/.vscode/x", "!/x rw");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_add_up_however_they_are_spelled),
        cmocka_unit_test(globs_ignore_case_only_there),
        cmocka_unit_test(so_do_protected_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
