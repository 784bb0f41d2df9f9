/* One scenario, from the empty root to the last check. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/live/live.h"

enum { PATIENCE_SECONDS = 60, MAX_STREAM = 64 << 20 };

/* The probe reads the scenario, and writes the journal. Each is the descriptor of that number. */
enum stream { STREAM_SCENARIO, STREAM_JOURNAL, STREAM_MESSAGES, STREAM_EVENTS, STREAMS };

bool has_namespaces(const struct scenario *scenario)
{
    FOR_EACH (line, &scenario->lines)
        if (line->kind == LINE_FLAG && strcmp(line->subject, NO_NAMESPACES_FLAG) == 0)
            return false;
    return true;
}

static int exec_nsbox(struct trial *trial, bool with_events, const int *streams,
                      struct error *error)
{
    struct arena *arena = &trial->tree.arena;
    string_array words = {0};
    ARRAY_PUSH(&words, "nsbox");
    ARRAY_PUSH(&words, "--allow-read=" TOOLS_DIRECTORY);
    ARRAY_PUSH(&words, "--broker=no"); /* A later flag of the scenario's overrides it. */
    if (with_events)
        ARRAY_PUSH(&words, arena_printf(arena, "--events-fd=%d", STREAM_EVENTS));
    FOR_EACH (file, &trial->tree.policy_files)
        ARRAY_PUSH(&words, arena_printf(arena, "--conf=%s", (*file)->path));
    FOR_EACH (line, &trial->scenario->lines)
        if (line_flag(arena, line))
            ARRAY_PUSH(&words, line_flag(arena, line));
    ARRAY_PUSH(&words, PROBE_PATH);
    ARRAY_PUSH(&words, NULL);
    for (int fd = 0; fd < STREAMS; fd++)
        if (dup2(streams[fd], fd) < 0 || fcntl(fd, F_SETFD, 0) < 0)
            return fail_errno(error, "cannot pass a stream on");
    if (disk_become_caller(&trial->tree, error) < 0)
        return -1;
    alarm(PATIENCE_SECONDS);
    execve(NSBOX_PATH, (char *const *)words.items, trial->caller.environment);
    return fail_errno(error, "cannot start nsbox");
}

static int open_streams(int *streams, const struct scenario *scenario)
{
    for (int i = 0; i < STREAMS; i++)
        if ((streams[i] = memfd_create("stream", MFD_CLOEXEC)) < 0)
            return -1;
    struct text text = {0};
    scenario_print(&text, scenario);
    ssize_t written = pwrite(streams[STREAM_SCENARIO], text.bytes, text.length, 0);
    text_free(&text);
    return written < 0 ? -1 : 0;
}

static bool is_out_of_reach(const struct mock_node *directory)
{
    while (directory && (directory->type != NODE_DIRECTORY || node_mode_allows(directory, X_OK)))
        directory = directory->parent;
    return directory != NULL;
}

/* nsbox refuses to start if the command could not reach its working directory or a writable one. */
static bool may_refuse(const struct trial *trial)
{
    const struct mock_tree *tree = &trial->tree;
    /* The policy files are empty, which is valid INI but not valid JSON. */
    FOR_EACH (file, &tree->policy_files)
        if (strstr((*file)->name, ".json") || (!tree->caller_is_root && is_out_of_reach(*file)))
            return true;
    FOR_EACH (step, &trial->launches[AS_WRITTEN].plan.mounts)
        if ((step->kind == MOUNT_BIND || step->kind == MOUNT_TMPFS) &&
            !(step->flags & MOUNT_READ_ONLY) && tree->caller_is_root &&
            is_out_of_reach(tree_find(tree, step->path)->parent))
            return true;
    return is_out_of_reach(tree->cwd);
}

/* Root may choose a place for TMPDIR that it cannot reach once it has no capability. */
static bool needs_namespaces(const struct trial *trial, const char *message)
{
    return strstr(message, "cannot be enforced without namespaces") ||
           (trial->tree.caller_is_root && strstr(message, "/nsbox-0/"));
}

/* Returns an outcome, or -1. */
static int evaluate_run(const struct trial *trial, bool with_events, int status,
                        const struct text *output, struct error *error)
{
    const struct trial_launch *launch = &trial->launches[AS_WRITTEN];
    bool was_refused = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SETUP;
    if (was_refused && needs_namespaces(trial, output[STREAM_MESSAGES].bytes))
        return disk_check(trial, error) < 0 ? -1 : OUTCOME_REFUSED;
    if (!launch->starts && !was_refused)
        return fail(error, "it starts on disk, but not in memory: %s", launch->refusal.text);
    if (launch->starts && status != 0 && !(was_refused && may_refuse(trial)))
        return fail(error, "wait status %#x: %s", (unsigned)status, output[STREAM_MESSAGES].bytes);
    if (with_events &&
        journal_check(output[STREAM_JOURNAL].bytes, output[STREAM_EVENTS].bytes, error) < 0)
        return -1;
    if (disk_check(trial, error) < 0)
        return -1;
    return was_refused ? OUTCOME_REFUSED : OUTCOME_PROBED;
}

/* Changes the process for good, and leaves the freeing to its end. */
static int run_on_disk(struct trial *trial, const struct live_options *options, struct error *error)
{
    int streams[STREAMS], status;
    struct text output[STREAMS] = {0};
    if (open_streams(streams, trial->scenario) < 0)
        return fail_errno(error, "cannot make the streams");
    if (disk_enter(&trial->tree, options->nsbox, error) < 0)
        return -1;
    pid_t child = fork();
    if (child == 0) {
        (void)exec_nsbox(trial, options->with_events, streams, error);
        print_warning_as("live", "%s", error->text);
        _exit(EXIT_FAILURE);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return fail_errno(error, "cannot run nsbox");
    for (int i = 0; i < STREAMS; i++) {
        text_add(&output[i], "");
        if (lseek(streams[i], 0, SEEK_SET) < 0 || read_all(streams[i], &output[i], MAX_STREAM) < 0)
            return fail_errno(error, "cannot read the output");
    }
    return evaluate_run(trial, options->with_events, status, output, error);
}

static int run_in_child(struct trial *trial, const struct live_options *options,
                        struct error *error)
{
    struct error *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return fail_errno(error, "cannot share memory");
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(run_on_disk(trial, options, shared));
    if (child > 0 && waitpid(child, &status, 0) == child && shared->text[0])
        *error = *shared;
    munmap(shared, sizeof *shared);
    if (status == -1)
        return fail_errno(error, "cannot run the scenario");
    return WIFEXITED(status) && WEXITSTATUS(status) < OUTCOMES ? WEXITSTATUS(status) : -1;
}

static size_t length_without_dots(const char *name)
{
    size_t length = strlen(name);
    while (length > 1 && name[length - 1] == '.')
        length--;
    return length;
}

static bool has_namesake(const struct mock_tree *tree, const struct mock_node *node)
{
    size_t length = length_without_dots(node->name);
    FOR_EACH (other, &tree->nodes)
        if ((*other)->parent == node->parent && *other != node &&
            length_without_dots((*other)->name) == length &&
            strncasecmp((*other)->name, node->name, length) == 0)
            return true;
    return false;
}

/* The broker takes a directory that it cannot open to ignore case. The model knows only bytes. */
static bool has_doubtful_spelling(const struct trial *trial)
{
    FOR_EACH (node, &trial->tree.nodes) {
        const struct mock_node *directory = (*node)->parent;
        if (directory && directory->type == NODE_DIRECTORY &&
            (!node_mode_allows(directory, R_OK) || is_out_of_reach(directory)) &&
            has_namesake(&trial->tree, *node))
            return trial->launches[AS_WRITTEN].plan.broker.is_used;
    }
    return false;
}

enum outcome live_run(const struct scenario *scenario, const struct live_options *options,
                      struct error *error)
{
    struct trial trial;
    int outcome = trial_run(&trial, scenario, error);
    if (outcome == 0)
        outcome = !trial.is_valid || trial.verdict.differs_on_disk || has_doubtful_spelling(&trial)
                      ? OUTCOME_SKIPPED
                      : run_in_child(&trial, options, error);
    trial_free(&trial);
    return outcome < 0 ? OUTCOME_FAILED : (enum outcome)outcome;
}
