#include "tests/unit/plan_cases.h"

#define WRITE "--allow-write=/p "

static void root_then_dev_then_proc(void **state)
{
    (void)state;
    CHECK_PLAN(
        "/a/", "--deny-read=/a",
        "bind / ro; tmpfs /dev; directory /dev/pts; store /dev/pts; devpts /dev/pts; |"
        "file /dev/null; bind /dev/null device; |seal /dev; proc /proc; hide /a 555; |!hold");
}

static void a_mount_is_made_only_where_the_state_changes(void **state)
{
    (void)state;
    CHECK_PLAN("/p/a/", WRITE "--allow-write=/p/a --allow-read=/p/a", "bind /p rw|!bind /p/a");
    CHECK_PLAN("/h/a/b /r", "--deny-read=/h --deny-read=/h/a --deny-write=/r --deny-write=/no/x",
               "hide /h 555|!/h/a|!/r;|!/no");
    CHECK_PLAN("/p/a/b/", WRITE "--deny-write=/p/a --allow-write=/p/a/b", "protect /p/a;|!/p/a/b");
}

static void the_deepest_reading_rule_decides(void **state)
{
    (void)state;
    CHECK_PLAN("/h/x /h/a/r/w/key",
               "--allow-write=/h/a/r/w --deny-read=/h/a/r/w/key --deny-read=/h --allow-read=/h/a/r",
               "cover /h; directory /h/a; directory /h/a/r; bind /h/a/r ro; bind /h/a/r/w rw; |"
               "hide /h/a/r/w/key 0; seal /h; |!/h/x");
    CHECK_PLAN("/p/h/r", WRITE "--deny-read=/p/h --allow-read=/p/h/r", "bind /p/h/r ro");
    CHECK_PLAN("/p/h/", WRITE "--deny-read=/p/h", "hide /p/h 444");
    CHECK_PLAN("/ab/ /a/", "--deny-read=/a --allow-read=/ab", "hide /a 555|!/ab");
}

static void on_one_path_only_a_named_allow_read_beats_a_deny(void **state)
{
    (void)state;
    CHECK_PLAN("/h/s/", "--deny-read=/h/s --allow-write=/h/s --allow-read=/h/*", "hide /h/s");
    CHECK_PLAN("/h/s/", "--deny-read=/h/s --allow-read=/h/s", "!/h/s");
    CHECK_PLAN("/p/s/", WRITE "--deny-read=/p/s --allow-read=/p/s", "protect /p/s");
}

static void a_hidden_root_keeps_the_links_that_programs_need(void **state)
{
    (void)state;
    CHECK_PLAN(
        "/usr/bin/ /bin>usr/bin /lib>opt /opt/ /l>m/../usr /m/x",
        WRITE "--deny-read=/ --allow-read=/l",
        "cover /; directory /dev; tmpfs /dev|link /bin; link /l; directory /m; |bind /usr ro; "
        "seal /;|!/lib|!/opt");
    CHECK_PLAN("", "--deny-read=/", "error: the working directory /p is hidden (--deny-read)");
}

static void absent_paths(void **state)
{
    (void)state;
    CHECK_PLAN("", "--deny-read=/a --allow-read=/b --deny-write=/*.c",
               "absent /a|absent /b|absent /*.c|!warning");
    CHECK_PLAN("", "--allow-write=/a", "warning --allow-write: /a does not exist|!bind /a");
    CHECK_PLAN("", "--allow-write=/a/b/ --deny-write=/a/b/x --allow-write=/a/c/ --deny-read=/a/c*",
               "create /a; create /a/b; create /a/c; |bind /a/b rw|hold /a/b/x|hide /a/c");
    CHECK_PLAN("/p/a/", WRITE "--deny-write=/p/a/b/c --deny-write=/p/d/**",
               "hold /p/a/b;|pin /p/a;|hold /p/d;");
    CHECK_PLAN("/p/file", WRITE "--deny-write=/p/file/x", "pin /p/file|!hold /p/file");
}

static void a_name_is_held_only_where_it_could_be_made(void **state)
{
    (void)state;
    CHECK_PLAN("/p/a/:wo", WRITE "--deny-write=/p/a/x", "pin /p/a;|!/p/a/x");
    CHECK_PLAN("/p/a/:m", WRITE "--deny-write=/p/a/x", "pin /p/a;|!/p/a/x");
    CHECK_PLAN("/p/a/:w", WRITE "--deny-write=/p/a/x", "protect /p/a;|chmod u+rw|!hold /p/a/x");
    CHECK_PLAN("/p/a/b/c/:r", WRITE "--deny-write=/p/a/b/c/x", "protect /p/a/b/c;|!hold /p/a");
}

static void denies_follow_links_and_pin_them(void **state)
{
    (void)state;
    CHECK_PLAN("/p/d/l>../e/m /p/e/m>/p/f/x /p/f/x", WRITE "--deny-read=/p/d/l",
               "hide /p/f/x 0|pin /p/d; pin /p/d/l; pin /p/e; pin /p/e/m; pin /p/f; ");
    CHECK_PLAN("/p/l>no/../x /p/x", WRITE "--deny-write=/p/l", "hold /p/no;|protect /p/x|pin /p/l");
    CHECK_PLAN("/p/l>l", WRITE "--deny-write=/p/l", "pin /p/l|absent /p/l");
}

static void an_untrusted_symlink_carries_no_allow_rule(void **state)
{
    (void)state;
    const char *refused = "error|the symlink /p/l lies in a writable directory";
    CHECK_PLAN("/p/l>/etc /etc/", WRITE "--allow-write=/p/l", refused);
    CHECK_PLAN("/p/l>..", WRITE "--allow-write=/p/l", refused);
    CHECK_PLAN("/p/l>/etc /etc/", WRITE "--allow-write=/p/*", "bind /p rw|!bind /etc");
    CHECK_PLAN("/p/l>/etc /etc/", WRITE "--tmpfs=/p/l", refused);
    CHECK_PLAN("/p/l>/run/s", WRITE "--parent-proxy=unix:/p/l", refused);
    CHECK_PLAN("/p/l>/new", WRITE "--allow-write=/p/l/", refused);
    CHECK_PLAN("/p/l>h/x /p/h/x", WRITE "--deny-read=/p/h --allow-read=/p/l", refused);
    CHECK_PLAN("/p/l>h /p/h/", WRITE "--deny-read=/p/h --allow-read=/p/l", refused);
    CHECK_PLAN("/p/a/l>/etc /etc/ /p/x.key>a", WRITE "--deny-read=/p/*.key --allow-write=/p/a/l",
               "error|/p/a/l");
    CHECK_PLAN("/p/l>a /p/a/", WRITE "--allow-write=/p/l", "bind /p rw|!error");
    CHECK_PLAN("/p/l>/h/secret/../../p/a /p/a/ /h/secret/",
               WRITE "--deny-read=/h --allow-read=/p/l", "hide /h|!secret");
    CHECK_PLAN("/l>/etc /etc/", WRITE "--allow-write=/l", "bind /etc rw");
}

static void globs(void **state)
{
    (void)state;
    CHECK_PLAN("/g/.a.key /g/d/e/b.key /g/l>/o /o/c.key /g/loop>.", "--deny-read=/g/**/*.key",
               "hide /g/.a.key|hide /g/d/e/b.key|!/o/");
    CHECK_PLAN("/g/l>/o /o/c", "--deny-read=/g/*/c", "hide /o/c");
    CHECK_PLAN("/g/[id]/x /g/i/x /g/j/x", "--deny-read=/g/[id]/x",
               "hide /g/[id]/x|hide /g/i/x|!/g/j");
    CHECK_PLAN("/p/b", WRITE "--deny-write=/p/*/../b", "!hold /p/*");
    CHECK_PLAN("/g/d/ /g/f", "--deny-read=/g/*/", "hide /g/d|!/g/f");
    CHECK_PLAN("/g/a>. /g/b>. /g/c>. /g/d>.", "--deny-read=/g/*/*/*/*/*/*/*/*/*/*/*/*",
               "error|1,000,000 paths");
}

static void a_deny_falls_on_the_deepest_directory_that_can_be_seen(void **state)
{
    (void)state;
    CHECK_PLAN("/c/:rx /c/d/x", "--deny-read=/c/d/x --allow-read=/c", "hide /c ");
    CHECK_PLAN("/p/c/:x /p/c/d/x.c", WRITE "--deny-write=/p/**/*.c", "protect /p/c;");
    CHECK_PLAN("/home/:ro /home/me/.ssh/", "--deny-read=/home/*/.ssh --allow-read=/home/me",
               "cover /home|bind /home/me ro; hide /home/me/.ssh");
    CHECK_PLAN("/c/:x", "--deny-read=/c/*/ --deny-read=/c/x", "hide /c ");
    CHECK_PLAN("/c/:rx /c/d/", "--tmpfs=/c/*", "error|/c cannot be searched");
    CHECK_PLAN("/c/:rx /c/d/", "--allow-write=/c/d", "cannot be searched|!bind /c");
}

static void a_host_that_fails_to_answer_stops_the_launch(void **state)
{
    (void)state;
    CHECK_PLAN("/h/:e", "--deny-read=/h", "error: cannot look at /h: ");
    CHECK_PLAN("/p/a/:e", WRITE, "error: cannot look at /p/a: ");
}

static void tmpfs(void **state)
{
    (void)state;
    CHECK_PLAN("/t/a/w/ /t/r /t/s",
               "--tmpfs=/t --allow-write=/t/a/w --allow-read=/t/r --deny-read=/t/s",
               "tmpfs /t; directory /t/a; directory /t/a/w; bind /t/a/w rw|file /t/r; bind /t/r "
               "ro|!/t/s|!seal /t");
    CHECK_PLAN("/h/t/", "--deny-read=/h --deny-write=/h --tmpfs=/h/t",
               "directory /h/t; tmpfs /h/t; seal /h;");
    CHECK_PLAN("/t/", "--tmpfs=/t --deny-write=/t/x", "file /t/x; hide /t/x 0");
    CHECK_PLAN("/t/", "--tmpfs=/t --deny-read=/t", "hide /t|!tmpfs /t");
    CHECK_PLAN("/p/a/t/", WRITE "--tmpfs=/p/a/t", "tmpfs /p/a/t|pin /p/a;");
    CHECK_PLAN("/t", "--tmpfs=/t", "error|/t is not a directory");
    CHECK_PLAN("", "--tmpfs=/p --chdir=/p", "cwd /p");
    CHECK_PLAN("/t/a/", "--tmpfs=/t --chdir=/t/a", "error|/t/a is hidden");
}

static void room_is_made_for_an_absent_mount_point(void **state)
{
    (void)state;
    CHECK_PLAN(
        "/h/f /h/l>f", "--tmpfs=/h/a/t",
        "cover /h; directory /h/a; directory /h/a/t; tmpfs /h/a/t; file /h/f; bind /h/f ro; link "
        "/h/l; seal /h;");
    CHECK_PLAN("", WRITE "--tmpfs=/p/t", "error|no directory /p/t");
    CHECK_PLAN("-/proc", "", "cover /; |directory /proc; proc /proc|bind /p ro");
}

static void explain(void **state)
{
    (void)state;
    struct plan_case host = {.files = "/p/l>/h/x /h/x /h/l>/p /p/loop>loop",
                             .flags = WRITE "--deny-read=/h"};
    check_explain(host, "new/file", "writable /p/new/file  (--allow-write)");
    check_explain(host, ".claude/other", "readonly /p/.claude/other  (protected name .claude/");
    check_explain(host, "l", "hidden   /h/x  (--deny-read)");
    check_explain(host, "/h/l", "hidden   /h/l");
    check_explain(host, "/pp", "readonly /pp  (default)");
    check_explain(host, "/dev/null", "writable");
    check_explain(host, "loop", "error|loop");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(root_then_dev_then_proc),
        cmocka_unit_test(a_mount_is_made_only_where_the_state_changes),
        cmocka_unit_test(the_deepest_reading_rule_decides),
        cmocka_unit_test(on_one_path_only_a_named_allow_read_beats_a_deny),
        cmocka_unit_test(a_hidden_root_keeps_the_links_that_programs_need),
        cmocka_unit_test(absent_paths),
        cmocka_unit_test(a_name_is_held_only_where_it_could_be_made),
        cmocka_unit_test(denies_follow_links_and_pin_them),
        cmocka_unit_test(an_untrusted_symlink_carries_no_allow_rule),
        cmocka_unit_test(globs),
        cmocka_unit_test(a_deny_falls_on_the_deepest_directory_that_can_be_seen),
        cmocka_unit_test(a_host_that_fails_to_answer_stops_the_launch),
        cmocka_unit_test(tmpfs),
        cmocka_unit_test(room_is_made_for_an_absent_mount_point),
        cmocka_unit_test(explain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
