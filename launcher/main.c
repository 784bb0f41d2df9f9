/*
 * Data flows one way: conf/ reads text into a Policy, launcher/resolve/ turns that into a Plan, and
 * launcher/sandbox/ hands the Plan to the kernel. --plan and --explain stop after the second step.
 * Under the names bwrap and socat, the program is a separate front end that uses none of this.
 */
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "conf/conf.h"
#include "launcher/broker/broker.h"
#include "launcher/bwrap/bwrap.h"
#include "launcher/describe.h"
#include "launcher/doctor/doctor.h"
#include "launcher/report/report.h"
#include "launcher/resolve/resolve.h"
#include "launcher/supervise/supervise.h"
#include "netbridge/netbridge.h"
#include "netbridge/socat/socat.h"
#include "netbridge/tls/tls.h"

struct run {
    char **arguments;
    struct invocation invocation;
    struct user user;
    struct caller caller;
    struct plan plan;
    struct text output;
};

/* This costs a few system calls, so it is done only for a policy that can use the broker. */
static void look_for_broker(struct caller *caller, const struct policy *policy, struct arena *arena)
{
    struct error obstacle;
    enum tristate wish = policy->process.broker;
    if (wish == TRISTATE_NO || (wish == TRISTATE_AUTO && !policy->files.allow_write.count &&
                                !policy->files.deny_read.count))
        return;
    caller->can_have_broker = broker_check_host(&obstacle) == 0;
    caller->broker_obstacle = caller->can_have_broker ? NULL : arena_copy(arena, obstacle.text);
}

static int make_plan(struct run *run, struct error *error)
{
    struct invocation *invocation = &run->invocation;
    if (caller_describe(&run->caller, invocation->start_directory, &run->plan.arena, error) < 0)
        return -1;
    enum tristate namespaces = invocation->policy.process.namespaces;
    /* Under `user`, it is still root's capabilities that create the namespaces. */
    if (user_suspend(&run->user, error) < 0 ||
        choose_back_end(&run->caller, namespaces, &run->plan.arena, error) < 0 ||
        user_resume(&run->user, error) < 0)
        return -1;
    if (run->caller.back_end == BACK_END_NAMESPACES)
        look_for_broker(&run->caller, &invocation->policy, &run->plan.arena);
    else if (namespaces == TRISTATE_AUTO)
        print_warning("namespaces are refused here, so Landlock and the broker enforce the policy; "
                      "set namespaces = no to accept that silently");
    bool runs = invocation->action == ACTION_RUN;
    if (tls_prepare(invocation, run->arguments, run->caller.own_binary, runs, error) < 0 ||
        resolve(&run->plan, &invocation->policy, &run->caller, &host_view, error) < 0)
        return -1;
    run->plan.command = invocation->command;
    FOR_EACH (warning, &invocation->policy.warnings)
        print_warning("%s", *warning);
    FOR_EACH (warning, &run->plan.warnings)
        print_warning("%s", *warning);
    return 0;
}

static int run_command(struct run *run, struct error *error)
{
    if (caller_check_descriptors(&run->invocation.policy.process.keep_fds, error) < 0 ||
        make_plan(run, error) < 0)
        return -1;
    struct launch launch = {&run->plan, run->invocation.reports, run->caller.landlock_abi,
                            run->arguments, run->user};
    int wait_status = supervise(&launch, error);
    tls_stop(run->invocation.policy.network.inspection.process);
    diagnosis_append(error);
    append_alternative(error);
    if (error->text[0])
        print_warning("%s", error->text);
    process_end_as(wait_status);
}

static int show_plan(struct run *run, struct error *error)
{
    if (make_plan(run, error) < 0)
        return -1;
    describe_plan(&run->output, &run->plan);
    return 0;
}

/* The file decides or, if that is absent, the nearest directory above it. */
static void explain_owner(struct run *run, const char *path)
{
    struct stat status = {0};
    while (stat(path, &status) < 0 && path[1])
        path = arena_copy_part(&run->plan.arena, path, path_parent_length(path));
    mode_t bit = status.st_gid == getegid() ? S_IWGRP : S_IWOTH;
    if (status.st_uid == 0 || status.st_mode & bit)
        return;
    text_add(&run->output, "  but ");
    text_add_escaped(&run->output,
                     arena_printf(&run->plan.arena, ROOT_LACKS_ACCESS, path, status.st_uid), "");
    text_add(&run->output, "\n");
}

static int explain_path(struct run *run, const char *path, struct error *error)
{
    const struct access_rule *rule =
        resolve_explain(&run->plan, &run->caller, &host_view, path, &path, error);
    if (!rule)
        return -1;
    describe_rule(&run->output, path, rule);
    if (run->caller.uid == 0 && rule->access == ACCESS_WRITABLE && !rule->is_private)
        explain_owner(run, path);
    return 0;
}

static int explain(struct run *run, struct error *error)
{
    if (make_plan(run, error) < 0)
        return -1;
    const struct network_plan *network = run->plan.network;
    FOR_EACH (question, &run->invocation.questions)
        if ((question->is_host ? netbridge_explain(&run->output, network, question->text, error)
                               : explain_path(run, question->text, error)) < 0)
            return -1;
    return 0;
}

static int init(struct run *run, struct error *error)
{
    if (caller_describe(&run->caller, run->invocation.start_directory, &run->plan.arena, error) < 0)
        return -1;
    return starter_policy(&run->output, &run->caller, &host_view, error);
}

static int doctor(struct run *run, struct error *error)
{
    (void)run, (void)error;
    exit(doctor_main());
}

static int show_help(struct run *run, struct error *error)
{
    (void)error;
    help_text(&run->output);
    return 0;
}

static int show_version(struct run *run, struct error *error)
{
    (void)error;
    text_add(&run->output, "nsbox " NSBOX_VERSION "\n");
    return 0;
}

static int (*const actions[])(struct run *run, struct error *error) = {
    [ACTION_RUN] = run_command, [ACTION_PLAN] = show_plan, [ACTION_EXPLAIN] = explain,
    [ACTION_DOCTOR] = doctor,   [ACTION_HELP] = show_help, [ACTION_VERSION] = show_version,
    [ACTION_INIT] = init,
};

static int print(const struct text *output, struct error *error)
{
    if (write_all(STDOUT_FILENO, output->bytes, output->length) < 0)
        return fail_errno(error, "cannot write to standard output");
    return 0;
}

/* A program that runs itself again as /proc/self/exe keeps the name of its file. */
static const char *own_name(const char *called, char path[PATH_MAX])
{
    bool is_magic = strcmp(path_last_name(called), "exe") == 0 && realpath("/proc/self/exe", path);
    return path_last_name(is_magic ? path : called);
}

int main(int argc, char **argv)
{
    char path[PATH_MAX];
    const char *name = argc ? own_name(argv[0], path) : "";
    if (strcmp(name, "socat") == 0)
        return socat_main(argc, argv);
    if (strcmp(name, "bwrap") == 0)
        return bwrap_main(argc, argv);
    if (argc > 1 && strcmp(argv[1], "--bwrap") == 0) {
        static struct arena arena;
        argv[1] = arena_printf(&arena, "%s --bwrap", argv[0]); /* The usage line shows this. */
        return bwrap_main(argc - 1, argv + 1);
    }

    struct run run = {.arguments = argv, .invocation.reports = {.events_fd = -1, .control_fd = -1}};
    struct error error;
    if (fill_closed_streams(&error) < 0 ||
        invocation_parse(&run.invocation, argc, argv, environ, &error) < 0 ||
        user_assume(&run.user, &run.invocation.policy.process.user, &error) < 0 ||
        actions[run.invocation.action](&run, &error) < 0 || print(&run.output, &error) < 0) {
        tls_stop(run.invocation.policy.network.inspection.process);
        print_warning("%s", error.text);
        if (run.invocation.action == ACTION_RUN)
            report_early_failure(&run.invocation.reports, &error);
        return EXIT_SETUP;
    }
    return 0;
}
