#include "launcher/bwrap/bwrap.h"

#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/bwrap/options.h"
#include "launcher/bwrap/translate.h"
#include "launcher/bwrap/wording.h"
#include "launcher/caller.h"
#include "launcher/supervise/parent.h"

enum { MAX_ARGS_SIZE = 64 << 20 };

static int read_words(int fd, struct text *words)
{
    return read_all(fd, words, MAX_ARGS_SIZE) < 0 ? -1 : close(fd);
}

static int print(enum request_action action, struct error *error)
{
    struct text text = {0};
    bool is_mistake = action == REQUEST_NO_COMMAND;
    if (action == REQUEST_VERSION)
        text_add(&text, "bubblewrap 0.12.0\n");
    else
        bwrap_help(&text);
    int result = write_all(is_mistake ? STDERR_FILENO : STDOUT_FILENO, text.bytes, text.length);
    text_free(&text);
    return result < 0 ? fail_errno(error, "cannot print") : is_mistake;
}

/* Returns the exit status, or -1. */
static int run(struct request *request, char *const *words, struct error *error)
{
    struct translation made = {0};
    if (getuid() != geteuid())
        return fail(error, "setuid use of bubblewrap is not supported");
    int result = request_parse(request, words, environ, error);
    FOR_EACH (warning, &request->warnings)
        say_as(warning->has_level ? "<4>bwrap" : "bwrap", "%s", warning->text);
    if (result < 0)
        return -1;
    if (request->action != REQUEST_RUN)
        return print(request->action, error);
    if (translate(&made, request, error) < 0 || caller_fill_streams(error) < 0)
        return -1;
    return parent_run(&made.plan, error);
}

int bwrap_main(int argc, char **argv)
{
    char terminal[PATH_MAX];
    struct request request = {.read_words = read_words};
    struct error error;
    if (ttyname_r(STDOUT_FILENO, terminal, sizeof terminal) == 0)
        request.terminal = terminal;
    int status = run(&request, argv + (argc > 0), &error);
    if (status >= 0)
        return status;
    reword_as_bubblewrap(&error);
    say_as(request.has_level_prefix ? "<3>bwrap" : "bwrap", "%s", error.text);
    return EXIT_FAILURE;
}
