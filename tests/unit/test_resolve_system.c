#include "tests/unit/plan_cases.h"

#define DEV \
    "/dev/kvm:d /dev/tty:d /dev/dri/card:d /dev/dri/by-path/ /dev/shm/w/ /dev/stdout>/p/log "
#define PROC "/proc/cpuinfo /proc/sys/x /proc/self>1 /proc/1/environ "

static void rules_in_dev_are_enforced_or_refused(void **state)
{
    (void)state;
    CHECK_PLAN(DEV, "--allow-write=/dev/null --allow-write=/dev/stdout --allow-write=/dev",
               "! rw|!kvm|!warning");
    CHECK_PLAN(DEV, "--allow-write=/dev/kvm", "error|under devices");
    CHECK_PLAN(DEV, "--allow-write=/dev/kvm --devices=/dev/kvm", "bind /dev/kvm device");
    CHECK_PLAN(DEV, "--devices=/dev/dri/*", "directory /dev/dri; file /dev/dri/card; |!by-path");
    CHECK_PLAN(DEV, "--devices=/dev/dri", "error|is no device");
    CHECK_PLAN(DEV, "--devices=/dev/no", "warning --devices: /dev/no does not exist");
    CHECK_PLAN(DEV, "--deny-read=/dev/tty", "!/dev/tty");
    CHECK_PLAN(DEV, "--deny-read=/dev/null", "error|cannot be denied");
    CHECK_PLAN(DEV, "--deny-write=/dev/tty", "error|use deny_read");
    CHECK_PLAN("/history>/dev/null", "--deny-read=/history", "bind /dev/null device");
}

static void shared_memory_is_private_unless_it_is_allowed(void **state)
{
    (void)state;
    CHECK_PLAN(DEV, "--allow-write=/dev/shm", "bind /dev/shm rw|!tmpfs /dev/shm");
    CHECK_PLAN(DEV, "--allow-write=/dev/shm/w",
               "tmpfs /dev/shm; directory /dev/shm/w; bind /dev/shm/w rw");
    CHECK_PLAN("/dev/shm>/run", "", "directory /dev/shm; tmpfs /dev/shm");
}

static void rules_in_proc_are_enforced_or_refused(void **state)
{
    (void)state;
    CHECK_PLAN(PROC, "--deny-read=/proc/cpuinfo", "proc /proc; hide /proc/cpuinfo 0 optional");
    CHECK_PLAN(PROC, "--deny-read=/proc", "hide /proc 555|!proc /proc");
    CHECK_PLAN(PROC, "--deny-read=/proc/*/environ", "error|proc = none");
    CHECK_PLAN(PROC, "--deny-read=/proc/self/environ --proc=none", "hide /proc 555");
    CHECK_PLAN(PROC, "--deny-read=/proc/sys --allow-read=/proc/sys/x",
               "error|hidden part of /proc");
    CHECK_PLAN(PROC, "--deny-write=/proc/self/oom_score_adj", "seal /proc");
    CHECK_PLAN(PROC, "--allow-write=/proc/sys", "error|stays read-only");
    CHECK_PLAN(PROC, "--proc=host", "bind /proc ro");
}

static void a_writable_root_stops_at_dev_proc_and_sys(void **state)
{
    (void)state;
    CHECK_PLAN(DEV PROC "/sys/fs/", "--allow-write=/",
               "bind / rw|tmpfs /dev/shm|proc /proc|protect /sys");
    CHECK_PLAN(DEV PROC "/sys/fs/", "--allow-write=/*",
               "bind /p rw|!bind /dev rw|!bind /proc|! /sys");
    CHECK_PLAN("/sys/fs/", "--allow-write=/sys/fs", "bind /sys/fs rw");
}

static void name_files_are_replaced_in_filtered_mode(void **state)
{
    (void)state;
    const char *etc =
        "/etc/hosts /etc/resolv.conf>/run/gone /etc/nsswitch.conf=passwd:_x\nhosts:_mdns_dns\n";
    CHECK_PLAN(etc, "",
               "data /etc/hosts <127.0.0.1 localhost\n|127.0.0.1 box\n|data /etc/resolv.conf "
               "<nameserver 127.0.0.1|"
               "data /etc/nsswitch.conf <passwd: x\nhosts: files dns\n>");
    CHECK_PLAN(etc, "--mode=none", "!data");
    CHECK_PLAN(etc, "--deny-read=/etc", "!data");
    CHECK_PLAN("/etc/nsswitch.conf=hosts:__files_dns", "", "!data");
}

static void ssh_includes_are_hidden_from_all_but_root(void **state)
{
    (void)state;
    const char *files = "/etc/ssh/ssh_config.d/:o /etc/ssh/ssh_config.d/a.conf";
    CHECK_PLAN(files, "", "hide /etc/ssh/ssh_config.d");
    CHECK_PLAN("/etc/ssh/ssh_config.d/:o", "", "!ssh");
    check_plan((struct plan_case){files, "", .is_root = true}, "!ssh");
}

static void unix_sockets(void **state)
{
    (void)state;
    const char *flags = "--deny-read=/run --deny-read=/run/b --allow-unix-sockets=/run/a "
                        "--allow-unix-sockets=/run/b";
    check_plan((struct plan_case){"/run/a:s /run/b:s", flags, .landlock_abi = 9},
               "bind /run/a ro|socket /run/a; sockets 1|!/run/b");
    check_plan((struct plan_case){"", flags, .landlock_abi = 8}, "error|Landlock ABI 9");
    check_plan((struct plan_case){"", "--unix-sockets=auto", .landlock_abi = 8}, "sockets 0");
}

static void the_temporary_directory_is_always_writable(void **state)
{
    (void)state;
    CHECK_PLAN("/tmp/:t", "", "tmpfs /dev/tmp|env TMPDIR=/dev/tmp;");
    CHECK_PLAN("/tmp/:t", "--allow-write=/tmp", "env TMPDIR=/tmp;|!/dev/tmp");
    CHECK_PLAN("/t/", "--set-env=TMPDIR=/t", "error|no writable directory");
    check_plan((struct plan_case){"/tmp/me/", "--tmpfs=/tmp", .variables = {"TMPDIR=/tmp/me"}},
               "directory /tmp/me|env TMPDIR=/tmp/me;");
    check_plan((struct plan_case){"/tmp/ /t/", "--allow-write=/tmp", .variables = {"TMPDIR=/t"}},
               "env TMPDIR=/dev/tmp;");
}

static void the_environment(void **state)
{
    (void)state;
    struct plan_case host = {
        "", "--unset-env=*_TOKEN --set-env=A=1 --set-env=A=2",
        .variables = {"A=0", "A_TOKEN=x", "ftp_proxy=x", "HTTP_PROXY=x", "GOPROXY=y", "PWD=x"}};
    check_plan(host, "env A=2|!A=0|!A=1|!=x|env GOPROXY=y|env NSBOX=1|env PWD=/p|env "
                     "HTTP_PROXY=http://127.0.0.1:3128");
    host.flags = "--mode=none";
    check_plan(host, "env A_TOKEN=x|!_proxy|!_PROXY");
    host.flags = "--mode=host --keep-env=*_proxy";
    check_plan(host, "env ftp_proxy=x|!HTTP_PROXY|!HOME|env NSBOX=1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_in_dev_are_enforced_or_refused),
        cmocka_unit_test(shared_memory_is_private_unless_it_is_allowed),
        cmocka_unit_test(rules_in_proc_are_enforced_or_refused),
        cmocka_unit_test(a_writable_root_stops_at_dev_proc_and_sys),
        cmocka_unit_test(name_files_are_replaced_in_filtered_mode),
        cmocka_unit_test(ssh_includes_are_hidden_from_all_but_root),
        cmocka_unit_test(unix_sockets),
        cmocka_unit_test(the_temporary_directory_is_always_writable),
        cmocka_unit_test(the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
