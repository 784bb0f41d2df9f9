/*
 * Says which hosts the remotes of a new repository may name.
 *
 * The command can stage a new repository as a gitlink, and stage a .gitmodules that sets
 * fetchRecurseSubmodules (gitmodules(5)). A plain `git fetch` above it then calls that repository's
 * URL, with whatever the command has put in it. The broker cannot read git's objects. So wherever
 * the user has a repository, a new one gets no host that the policy does not allow, except those
 * that the user's own repositories name.
 */
#include <fcntl.h>
#include <string.h>
#include <strings.h>

#include "launcher/broker/git/internal.h"

enum { MAX_DESCRIPTOR = 64 };

static bool has_host(const struct git_guard *git, const char *host)
{
    FOR_EACH (known, &git->hosts)
        if (strcasecmp(*known, host) == 0)
            return true;
    return false;
}

static void add_hosts(struct git_guard *git, const struct git_config *config)
{
    char host[GIT_HOST_SIZE];
    pthread_mutex_lock(&git->lock);
    FOR_EACH (setting, &config->settings)
        if (git_host_of(setting, host) && !has_host(git, host))
            ARRAY_PUSH(&git->hosts, arena_copy(&git->arena, host));
    pthread_mutex_unlock(&git->lock);
}

/* Unlike has_git_layout, this takes no name for present that a mode hides. */
static bool is_surely_git_directory(int directory)
{
    struct statx status;
    return examine(directory, "objects", &status) == 0 && examine(directory, "refs", &status) == 0;
}

/*
 * In a guarded place, only a git directory's config has been judged. Its layout is checked last,
 * since the command can break that at any time, but not mend it while server->names is held.
 */
void learn_hosts(struct server *server, const char *path)
{
    const struct access_rule *rule = plan_rule(server->plan, path);
    if (strcmp(path_last_name(path), "config") != 0 || rule->is_private ||
        rule->denial == DENIAL_SYSTEM || is_exempt_in_git(server->plan, path, "config"))
        return;
    struct git_config config = {0};
    struct text text = {0};
    SCOPED_FD directory = open_parent(path);
    if (read_despite_draft(server, directory, "config", &text) == 0 &&
        git_config_parse(&config, text.bytes, text.length) && is_surely_git_directory(directory))
        add_hosts(server->git, &config);
    git_config_free(&config);
    text_free(&text);
}

/* cp(1) and its like still have the original open when they create the copy. */
void learn_hosts_of_original(struct call *call)
{
    struct server *server = call->task.server;
    char path[PATH_MAX];
    for (int number = 0; number < MAX_DESCRIPTOR; number++) {
        SCOPED_FD fd = task_open(&call->task, number);
        if (fd >= 0 && name_reachable(server, fd, path) == 0)
            learn_hosts(server, path);
    }
}

static void learn_hosts_of_launch(struct server *server)
{
    struct git_guard *git = server->git;
    FOR_EACH (rule, &server->plan->rules) {
        const char *directory = git_directory_of_rule(&git->arena, rule);
        git->limits_hosts |= directory != NULL;
        if (directory)
            learn_hosts(server, git_join(&git->arena, directory, "config"));
    }
}

/* tar(1) and rsync(1) read the original in another process, and a scan finds no bare repository. */
bool is_host_familiar(struct server *server, const char *host)
{
    struct git_guard *git = server->git;
    pthread_mutex_lock(&git->lock);
    if (!git->limits_hosts)
        learn_hosts_of_launch(server);
    if (git->limits_hosts && !has_host(git, host))
        (void)track_all(server, &(struct cause){0}); /* A failure leaves fewer hosts familiar. */
    bool is_familiar = !git->limits_hosts || has_host(git, host);
    pthread_mutex_unlock(&git->lock);
    return is_familiar;
}
