/* Passes each refusal to the reports that were asked for, and control lines to the bridge. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher/report/internal.h"

enum { MAX_EARLY_CONTROL_BYTES = 4 << 20 };

struct report {
    struct report_options options;
    const struct loop *loop;
    struct netbridge *bridge;
    const struct plan *plan;
    struct watch events_room, control_input;
    struct control_parser control;
    struct events events;
    struct violations violations;
    struct suggestions suggestions;
    bool timed_out;
};

/* Closes the JSON object, sends it and frees it. */
static void send_event(struct report *report, struct text *line, enum event_room room)
{
    text_add(line, "}\n");
    events_send(&report->events, line, room);
    text_free(line);
}

static void add_member(struct text *line, const char *name, const char *value)
{
    text_printf(line, "%s\"%s\":", line->length ? "," : "{", name);
    text_add_json(line, value);
}

/* `subject` is a path, or HOST:PORT. */
static bool is_ignored(const struct report *report, const char *subject)
{
    FOR_EACH (pattern, &report->options.ignored)
        if (fnmatch(*pattern, subject, FNM_NOESCAPE) == 0)
            return true;
    return false;
}

/* --violations takes its hints from the suggestions. */
static bool wants_fixes(const struct report *report)
{
    return report->options.suggest || report->options.violations;
}

void report_call(struct report *report, const struct refusal *refusal)
{
    static const struct {
        const char *name, *subject; /* The subject stands in for a path. */
    } kinds[] = {
        [REFUSED_WRITE] = {"write", ""},
        [REFUSED_UNIX_SOCKET] = {"socket", "AF_UNIX"},
        [REFUSED_HOST_SOCKET] = {"socket", "AF_UNIX"},
        [REFUSED_NAMESPACE] = {"namespace", "CLONE_NEWUSER"},
    };
    const char *subject = refusal->path[0] ? refusal->path : kinds[refusal->kind].subject;
    /* The host's devices are no secret, and programs try many that no host has. */
    bool is_no_device = refusal->may_be_absent && path_is_within(refusal->path, "/dev") &&
                        access(refusal->path, F_OK) < 0;
    if (is_no_device || is_ignored(report, subject))
        return;
    if (report->options.violations && !refusal->fails_anyway)
        violations_add_call(&report->violations, refusal->call, subject);
    if (wants_fixes(report) && refusal->kind == REFUSED_WRITE)
        suggest_for_write(&report->suggestions, report->plan, refusal);
    else if (wants_fixes(report))
        suggest_for_call(&report->suggestions, report->plan, refusal);
    if (refusal->fails_anyway)
        return;

    struct text line = {0};
    add_member(&line, "event", "deny");
    add_member(&line, "kind", kinds[refusal->kind].name);
    add_member(&line, "syscall", refusal->call);
    if (refusal->path[0])
        add_member(&line, "path", refusal->path);
    add_member(&line, "rule", refusal->origin);
    send_event(report, &line, ROOM_ORDINARY);
}

static void send_error(struct report *report, const char *kind, const char *message,
                       enum event_room room)
{
    struct text line = {0};
    add_member(&line, "event", "error");
    add_member(&line, "kind", kind);
    add_member(&line, "message", message);
    send_event(report, &line, room);
}

static void add_request(struct text *line, const char *request)
{
    struct text method = {0};
    text_add_bytes(&method, request, strcspn(request, " "));
    add_member(line, "method", method.bytes);
    add_member(line, "path", request + method.length + (request[method.length] == ' '));
    text_free(&method);
}

static void on_network_event(void *context, const struct network_event *event)
{
    static const char *const names[] = {
        [VERDICT_ALLOW] = "allow", [VERDICT_DENY] = "deny", [VERDICT_ASK] = "ask"};
    struct report *report = context;
    bool denied = event->verdict == VERDICT_DENY;
    char authority[sizeof(struct host)];
    (void)snprintf(authority, sizeof authority, strchr(event->host, ':') ? "[%s]:%u" : "%s:%u",
                   event->host, event->port);
    if (denied && is_ignored(report, authority))
        return;
    if (denied && report->options.violations)
        violations_add_network(&report->violations, event);
    if (denied && wants_fixes(report))
        suggest_for_host(&report->suggestions, event);

    struct text line = {0};
    add_member(&line, "event", names[event->verdict]);
    add_member(&line, "kind", "network");
    add_member(&line, "host", event->host);
    text_printf(&line, ",\"port\":%u", event->port);
    if (event->request)
        add_request(&line, event->request);
    if (denied)
        add_member(&line, "reason", event->reason);
    send_event(report, &line, event->verdict == VERDICT_ASK ? ROOM_ASK : ROOM_ORDINARY);
}

static void events_have_room(struct watch *watch, uint32_t ready)
{
    (void)ready;
    struct report *report = CONTAINER_OF(watch, struct report, events_room);
    events_flush(&report->events);
}

static void on_control_error(void *context, const struct error *error)
{
    print_warning("%s", error->text);
    send_error(context, "control", error->text, ROOM_ASK);
}

static void on_control_rule(void *context, enum network_verdict verdict,
                            const struct host_pattern *pattern, bool is_once)
{
    struct report *report = context;
    if (report->bridge && is_once)
        netbridge_answer_once(report->bridge, verdict, pattern);
    else if (report->bridge)
        netbridge_add_rule(report->bridge, verdict, pattern);
    else
        on_control_error(
            report,
            &(struct error){
                .text = "--control-fd: a line is ignored: domain lists need mode = filtered"});
}

static int on_control_request(void *context, enum network_verdict verdict, const char *rule,
                              bool is_once, struct error *error)
{
    struct report *report = context;
    if (!report->bridge)
        return fail(error, "request rules need mode = filtered");
    return netbridge_add_request(report->bridge, verdict, rule, is_once, error);
}

/* Returns the number of bytes taken, which is 0 if there are none yet or no more. */
static int read_control(struct report *report, struct error *error)
{
    struct watch *input = &report->control_input;
    char bytes[4096];
    int ready = poll(&(struct pollfd){input->fd, POLLIN, 0}, 1, 0);
    int length = ready > 0 ? (int)read(input->fd, bytes, sizeof bytes) : -1;
    if (ready == 0 || (length < 0 && errno == EAGAIN))
        return 0;
    if (length > 0) {
        control_parse(&report->control, bytes, (size_t)length);
        return length;
    }
    /* A socket is reset when its peer closes it with events unread. */
    if (length == 0 || errno == ECONNRESET) {
        control_parse(&report->control, "\n", 1);
        length = 0;
    } else {
        fail_errno(error, "cannot read --control-fd");
    }
    (void)loop_watch(report->loop, input, 0); /* Removing a watch cannot fail. */
    close_fd(&input->fd);
    return length;
}

static void control_has_input(struct watch *watch, uint32_t ready)
{
    (void)ready;
    struct error error;
    struct report *report = CONTAINER_OF(watch, struct report, control_input);
    if (read_control(report, &error) < 0)
        on_control_error(report, &error);
}

/* epoll_ctl refuses a regular file with EPERM. Such a file is always ready anyway. */
static int watch_unless_file(const struct loop *loop, struct watch *watch, uint32_t events)
{
    return watch->fd < 0 || loop_watch(loop, watch, events) == 0 || errno == EPERM ? 0 : -1;
}

/* What was written before the launch applies from the first connection on. */
static int start_control(struct report *report, struct error *error)
{
    if (report->options.control_fd < 0)
        return 0;
    /* One socket may carry the events too, and epoll takes each descriptor only once. */
    report->control_input.fd = fcntl(report->options.control_fd, F_DUPFD_CLOEXEC, 0);
    if (report->control_input.fd < 0 ||
        watch_unless_file(report->loop, &report->control_input, EPOLLIN) < 0)
        return fail_errno(error, "cannot watch --control-fd");
    int length;
    for (int total = 0; (length = read_control(report, error)) > 0;)
        if ((total += length) > MAX_EARLY_CONTROL_BYTES)
            return fail(error, "--control-fd holds more than 4 MiB");
    return length;
}

static int check_descriptor(const char *flag, int fd, int wrong_mode, struct error *error)
{
    if (fd < 0)
        return 0;
    /* A descriptor with FD_CLOEXEC cannot have been inherited, so it is nsbox's own. */
    int mode = fcntl(fd, F_GETFL);
    if (mode < 0 || fcntl(fd, F_GETFD) != 0)
        return fail(error, "%s %d: that descriptor is not open", flag, fd);
    if ((mode & O_ACCMODE) == wrong_mode || mode & O_PATH)
        return fail(error, "%s %d: that descriptor is not open for %s", flag, fd,
                    wrong_mode == O_RDONLY ? "writing" : "reading");
    return 0;
}

static bool wants_refusals(const struct report_options *options)
{
    return options->violations || options->suggest || options->events_fd >= 0;
}

int report_open(struct report **report, const struct report_options *options,
                const struct plan *plan, struct error *error)
{
    *report = NULL;
    if (check_descriptor("--events-fd", options->events_fd, O_RDONLY, error) < 0)
        return -1;
    /* The events can report this failure. It comes before events_open changes a descriptor. */
    int result = check_descriptor("--control-fd", options->control_fd, O_WRONLY, error);
    if (!wants_refusals(options) && options->control_fd < 0)
        return 0;
    *report = allocate(sizeof **report);
    **report = (struct report){
        .options = *options,
        .plan = plan,
        .events_room = {.fd = options->events_fd, .ready = events_have_room},
        .control_input = {.fd = -1, .ready = control_has_input},
        .control = {.on_rule = on_control_rule,
                    .on_request = on_control_request,
                    .on_error = on_control_error,
                    .context = *report},
        .events = events_open(options->events_fd),
    };
    return result;
}

bool report_wants_refusals(const struct report *report)
{
    return report && wants_refusals(&report->options);
}

struct network_subscriber report_network_subscriber(struct report *report)
{
    return (struct network_subscriber){report_wants_refusals(report) ? on_network_event : NULL,
                                       report};
}

int report_start(struct report *report, const struct loop *loop, pid_t init,
                 struct netbridge *bridge, struct error *error)
{
    if (!report)
        return 0;
    report->loop = loop;
    report->bridge = bridge;
    struct text line = {0};
    add_member(&line, "event", "start");
    text_printf(&line, ",\"pid\":%d", init);
    send_event(report, &line, ROOM_ORDINARY);

    /* With EPOLLET, the watch need not change as a backlog comes and goes. */
    if (watch_unless_file(loop, &report->events_room, EPOLLOUT | EPOLLET) < 0)
        return fail_errno(error, "cannot watch --events-fd");
    return start_control(report, error);
}

void report_remask(struct report *report, const char *path)
{
    if (!report)
        return;
    struct text line = {0};
    add_member(&line, "event", "remask");
    add_member(&line, "path", path);
    send_event(report, &line, ROOM_ORDINARY);
}

void report_timeout(struct report *report)
{
    if (report)
        report->timed_out = true;
}

void report_error(struct report *report, bool has_started, const struct error *error)
{
    if (report && error->text[0])
        send_error(report, has_started ? "run" : "setup", error->text, ROOM_EXIT);
}

static void send_exit(struct report *report, int wait_status)
{
    struct text line = {0};
    add_member(&line, "event", "exit");
    if (WIFSIGNALED(wait_status))
        text_printf(&line, ",\"signal\":%d", WTERMSIG(wait_status));
    else
        text_printf(&line, ",\"code\":%d", WEXITSTATUS(wait_status));
    if (report->timed_out)
        text_add(&line, ",\"timed_out\":true");
    send_event(report, &line, ROOM_EXIT);
}

void report_finish(struct report *report, int wait_status)
{
    if (!report)
        return;
    send_exit(report, wait_status);
    events_close(&report->events);

    struct text text = {0};
    suggestions_close(&report->suggestions);
    suggestions_print_hints(&report->suggestions, &report->violations.hints);
    violations_print(&report->violations, &text);
    if (report->options.suggest)
        suggestions_print(&report->suggestions, &text);
    (void)write_all(STDERR_FILENO, text.bytes, text.length); /* There is nowhere to report this. */
    text_free(&text);

    violations_free(&report->violations);
    suggestions_free(&report->suggestions);
    close_fd(&report->control_input.fd);
    free(report);
}

void report_early_failure(const struct report_options *options, const struct error *error)
{
    struct report *report;
    struct error ignored;
    (void)signal(SIGPIPE, SIG_IGN); /* A reader that has gone must not change the exit status. */
    (void)report_open(&report, options, NULL, &ignored);
    report_error(report, false, error);
    report_finish(report, EXIT_SETUP << 8);
}
