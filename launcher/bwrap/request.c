/* Reads the words in order, then checks the options against one another. */
#include "launcher/bwrap/request.h"

#include <sched.h>
#include <string.h>

#include "launcher/bwrap/options.h"

static int count_word(struct request *request, struct error *error)
{
    if (++request->word_count > MAX_WORDS)
        return fail(error, "Exceeded maximum number of arguments %d", MAX_WORDS);
    return 0;
}

static int refuse_missing_values(const struct bwrap_option *option, struct error *error)
{
    static const char *const amounts[] = {"an argument", "two arguments", "three arguments"};
    static const char *const spelt_with_one[] = {"--argv0", "--chdir", "--remount-ro"};
    const char *amount = amounts[bwrap_option_value_count(option) - 1];
    for (size_t i = 0; i < COUNT_OF(spelt_with_one); i++)
        if (strcmp(option->name, spelt_with_one[i]) == 0)
            amount = "one argument";
    return fail(error, "%s takes %s", option->name, amount);
}

static int check_no_layers_wait(const struct request *request, struct error *error)
{
    if (!request->next_layers.count)
        return 0;
    return fail(error, "--overlay-src must be followed by another --overlay-src or one of "
                       "--overlay, --tmp-overlay, or --ro-overlay");
}

/* An option that is entitled to a waiting mode, size or layer has taken it by now. */
static int check_nothing_waits(const struct request *request, const struct bwrap_option *last,
                               struct error *error)
{
    bool is_modifier = last->apply == apply_perms || last->apply == apply_size;
    if (!is_modifier && request->next_mode != UNSET)
        return fail(error, "--perms must be followed by an option that creates a file");
    if (!is_modifier && request->next_size)
        return fail(error, "--size must be followed by --tmpfs");
    return last->apply == apply_overlay_source ? 0 : check_no_layers_wait(request, error);
}

/* Returns the words after the option's own, or NULL. */
static char *const *take_option(struct request *request, char *const *words, struct error *error)
{
    const struct bwrap_option *option = bwrap_option_find(words[0]);
    if (!option) {
        fail(error, "Unknown option %s", words[0]);
        return NULL;
    }
    size_t count = bwrap_option_value_count(option);
    for (size_t i = 1; i <= count; i++)
        if (!words[i]) {
            refuse_missing_values(option, error);
            return NULL;
        }
    if (option->apply(&(struct use){request, option, words + 1, error}) < 0 ||
        (request->action == REQUEST_RUN && check_nothing_waits(request, option, error) < 0))
        return NULL;
    return words + 1 + count;
}

/* Returns the words that are left for the command, or NULL. */
static char *const *take_options(struct request *request, char *const *words, struct error *error)
{
    while (*words && **words == '-' && strcmp(*words, "--") != 0) {
        words = take_option(request, words, error);
        if (!words || request->action != REQUEST_RUN)
            return words;
    }
    if (check_no_layers_wait(request, error) < 0)
        return NULL;
    return *words && strcmp(*words, "--") == 0 ? words + 1 : words;
}

/* The first word that is no option ends the list, and the rest of it is passed over. */
static int take_listed_options(struct request *request, const struct text *list,
                               struct error *error)
{
    char *bytes = arena_copy_part(&request->arena, list->length ? list->bytes : "", list->length);
    ARRAY(char *) words = {0};
    int result = 0;
    for (size_t at = 0; at < list->length && result == 0; at += strlen(bytes + at) + 1) {
        ARRAY_PUSH(&words, bytes + at);
        result = count_word(request, error);
    }
    ARRAY_PUSH(&words, NULL);
    request->is_in_args = true;
    if (result == 0 && !take_options(request, words.items, error))
        result = -1;
    request->is_in_args = false;
    ARRAY_FREE(&words);
    return result;
}

int apply_args(const struct use *use)
{
    if (use->request->is_in_args)
        return fail(use->error, "--args not supported in arguments file");
    int fd = use_descriptor(use);
    if (fd < 0)
        return -1;
    struct text list = {0};
    int result = use->request->read_words(fd, &list) < 0
                     ? fail_errno(use->error, "Can't read --args data")
                     : take_listed_options(use->request, &list, use->error);
    text_free(&list);
    return result;
}

static int check_combinations(const struct request *request, struct error *error)
{
    bool has_user = request->unshared & CLONE_NEWUSER;
    bool joins = request->userns_fd != UNSET;
    bool blocks = request->userns_block_fd != UNSET;
    const struct {
        bool is_broken;
        const char *rule;
    } rules[] = {
        {blocks && !has_user, "--userns-block-fd requires --unshare-user"},
        {blocks && request->info_fd == UNSET, "--userns-block-fd requires --info-fd"},
        {joins && has_user, "--userns is not compatible with --unshare-user"},
        {joins && (request->unshared_if_possible & CLONE_NEWUSER),
         "--userns is not compatible with --unshare-user-try"},
        {request->disables_userns && !has_user, "--disable-userns requires --unshare-user"},
        {request->disables_userns && blocks,
         "--disable-userns is not compatible with --userns-block-fd"},
        {request->host_name && !(request->unshared & CLONE_NEWUTS),
         "Specifying --hostname requires --unshare-uts"},
        {request->is_pid_1 && !(request->unshared & CLONE_NEWPID),
         "Specifying --as-pid-1 requires --unshare-pid"},
        {request->is_pid_1 && request->lock_files.count,
         "Specifying --as-pid-1 and --lock-file is not permitted"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].is_broken)
            return fail(error, "%s", rules[i].rule);
    return 0;
}

int request_parse(struct request *request, char *const *words, char *const *environment,
                  struct error *error)
{
    request->userns_fd = request->userns2_fd = request->pidns_fd = request->userns_block_fd = UNSET;
    request->info_fd = request->status_fd = request->block_fd = request->sync_fd = UNSET;
    request->uid = request->gid = request->next_mode = UNSET;
    for (; *environment; environment++)
        ARRAY_PUSH(&request->environment, *environment);
    for (size_t i = 0; words[i]; i++)
        if (count_word(request, error) < 0)
            return -1;

    words = take_options(request, words, error);
    if (!words)
        return -1;
    if (request->action != REQUEST_RUN)
        return 0;
    for (; *words; words++)
        ARRAY_PUSH(&request->command, *words);
    if (!request->command.count)
        request->action = REQUEST_NO_COMMAND;
    return check_combinations(request, error);
}

void request_free(struct request *request)
{
    ARRAY_FREE(&request->warnings);
    ARRAY_FREE(&request->steps);
    ARRAY_FREE(&request->command);
    ARRAY_FREE(&request->environment);
    ARRAY_FREE(&request->lock_files);
    ARRAY_FREE(&request->filter_fds);
    ARRAY_FREE(&request->next_layers);
    arena_free(&request->arena);
}
