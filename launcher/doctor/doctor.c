#include "launcher/doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/doctor/features.h"
#include "launcher/sandbox/message.h"
#include "launcher/sandbox/namespaces.h"

enum place { OUTSIDE, IN_ALL_NAMESPACES, WITHOUT_USER_NAMESPACE };

static _Noreturn void child_main(int (*try)(struct error *), int channel)
{
    struct error error;
    SCOPED_FD self = open("/proc/self", O_PATH | O_CLOEXEC);
    if (message_send_fds(channel, MESSAGE_NEEDS_IDS, &self, self >= 0) < 0 ||
        message_await(channel, MESSAGE_GO) < 0)
        _exit(EXIT_SETUP);
    if (try && try(&error) < 0)
        _exit(message_send_error(channel, MESSAGE_FAILED, errno, &error) < 0);
    _exit(message_send(channel, MESSAGE_ENDED, 0) < 0);
}

static int hear_child(int channel, enum place place, struct error *error)
{
    struct message message;
    SCOPED_FD process = -1;
    if (message_receive(channel, &message, &process, 1) < 0)
        return fail_errno(error, "the trial ended early");
    errno = ENOENT;
    if (place == IN_ALL_NAMESPACES && process < 0)
        return fail_errno(error, "cannot open /proc/self");
    if (place == IN_ALL_NAMESPACES && namespaces_map_ids(process, error) < 0)
        return -1;
    if (message_send(channel, MESSAGE_GO, 0) < 0 || message_receive(channel, &message, NULL, 0) < 0)
        return fail_errno(error, "the trial ended early");
    *error = message.error;
    errno = message.value;
    return message.kind == MESSAGE_ENDED ? 0 : -1;
}

/* With no `try`, only getting to the place is tried. Sets errno. */
static int try_in_child(int (*try)(struct error *), enum place place, struct error *error)
{
    const struct plan plan = {.network = &(struct network_policy){.mode = NETWORK_NONE}};
    int ends[2];
    if (message_channel(ends) < 0)
        return fail_errno(error, "cannot make a channel");
    pid_t child = place == OUTSIDE ? fork() : namespaces_fork(&plan, place == IN_ALL_NAMESPACES);
    close_fd(&ends[child == 0 ? 0 : 1]);
    if (child == 0)
        child_main(try, ends[1]);
    int result = child < 0 ? fail_errno(error, "refused") : hear_child(ends[0], place, error);
    int reason = errno;
    close_fd(&ends[0]);
    if (child > 0)
        process_wait(child);
    errno = reason;
    return result;
}

/* Gives the cause and the cure a line each. */
static void add_error(struct text *report, const struct error *error)
{
    static const char *const labels[] = {". Cause: ", ". Cure: "};
    struct error rest = *error;
    char *part = rest.text;
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        char *end = strstr(part, labels[i]);
        if (!end)
            continue;
        *end = '\0';
        text_add_escaped(report, part, "");
        text_add(report, "\n     ");
        part = end + strlen(". ");
    }
    text_add_escaped(report, part, "");
    text_add(report, "\n");
}

static bool examine(struct text *report, const struct feature *feature, enum place place)
{
    struct error error;
    if (try_in_child(feature->try, place, &error) == 0) {
        text_printf(report, "yes  %s\n", feature->name);
        return true;
    }
    if (!feature->effect && !feature->cure)
        doctor_explain_refusal(&error, errno);
    text_printf(report, "no   %s: ", feature->name);
    add_error(report, &error);
    if (feature->effect)
        text_printf(report, "     Effect: %s\n", feature->effect);
    if (feature->cure)
        text_printf(report, "     Cure: %s\n", feature->cure);
    return false;
}

/* The namespaces that a launch would end up in, or OUTSIDE. */
static enum place examine_namespaces(struct text *report)
{
    const struct feature all = {.name = "user, mount, PID, network, IPC and UTS namespaces"};
    const struct feature most = {.name = "the same without a user namespace, by CAP_SYS_ADMIN"};
    if (examine(report, &all, IN_ALL_NAMESPACES))
        return IN_ALL_NAMESPACES;
    if (namespaces_need_no_user() && examine(report, &most, WITHOUT_USER_NAMESPACE))
        return WITHOUT_USER_NAMESPACE;
    return OUTSIDE;
}

int doctor_main(void)
{
    struct text report = {0};
    struct error error;
    enum place inside = examine_namespaces(&report);
    for (const struct feature *feature = features; feature < features + feature_count; feature++) {
        if (feature->needs_namespaces && inside == OUTSIDE)
            text_printf(&report, "?    %s: not tried\n", feature->name);
        else
            examine(&report, feature, feature->needs_namespaces ? inside : OUTSIDE);
    }
    bool starts = try_in_child(try_empty_sandbox, OUTSIDE, &error) == 0;
    text_add(&report, starts ? "\nA sandbox can start.\n" : "\nNo sandbox can start: ");
    if (!starts)
        add_error(&report, &error);
    int written = write_all(STDOUT_FILENO, report.bytes, report.length);
    if (written < 0)
        say("cannot write to standard output: %s", strerror(errno));
    text_free(&report);
    return starts && written == 0 ? 0 : EXIT_SETUP;
}
