/*
 * bubblewrap's arguments. The input is one word a line. Options mean the same on the command line
 * as in --args, the command arrives unchanged, and every operation is fit for filesystem.c.
 */
#include <assert.h>
#include <errno.h>
#include <string.h>

#include "fuzz/harness.h"
#include "launcher/bwrap/internal.h"

typedef ARRAY(char *) word_array;

static struct text listed; /* what descriptor 3 holds; no other is open */

static int read_words(int fd, struct text *words)
{
    errno = EBADF;
    if (fd != 3)
        return -1;
    if (listed.length)
        text_add_bytes(words, listed.bytes, listed.length);
    return 0;
}

static void list(char *const *words, size_t count)
{
    text_free(&listed);
    for (size_t i = 0; i < count; i++)
        text_add_bytes(&listed, words[i], strlen(words[i]) + 1);
}

static int parse(struct bwrap_request *request, char *const *words, struct error *error)
{
    static char *const environment[] = {"HOME=/home/me", "PATH=/bin", NULL};
    *request = (struct bwrap_request){.read_words = read_words, .terminal = "/dev/pts/1"};
    return request_parse(request, words, environment, error);
}

static void check_op(const struct bwrap_op *op)
{
    size_t length = strlen(op->path);
    assert(op->path[0] == '/');
    assert(length == 1 || op->path[length - 1] != '/');
    assert(op->mode <= 07777 && (op->parent_mode | 0055) == 0755 && op->fd >= 0);
    assert(op->size <= INT64_MAX && (!op->size || op->kind == OP_TMPFS));
    assert(op->source || (op->kind != OP_BIND && op->kind != OP_SYMLINK));
    assert((op->kind == OP_OVERLAY) == (op->layers && op->layers->lower[0]));
}

static void check_variables(const string_array *variables)
{
    FOR_EACH (variable, variables) {
        size_t length = strcspn(*variable, "=");
        assert(length && (*variable)[length]);
        for (const char **earlier = variables->items; earlier < variable; earlier++)
            assert(strncmp(*earlier, *variable, length + 1) != 0);
    }
}

static void describe(struct text *text, const struct bwrap_request *request)
{
    text_printf(text, "%x %x %d %d %llx %llx %zu %zu\n", request->unshared,
                request->unshared_if_possible, request->uid, request->gid,
                (unsigned long long)request->added_capabilities,
                (unsigned long long)request->dropped_capabilities, request->filter_fds.count,
                request->warnings.count);
    FOR_EACH (op, &request->ops)
        text_printf(text, "%d %x %o %d %s %s\n", op->kind, op->flags, op->mode, op->fd, op->path,
                    op->source ? op->source : "");
    FOR_EACH (variable, &request->environment)
        text_printf(text, "%s\n", *variable);
}

static void request_free(struct bwrap_request *request)
{
    ARRAY_FREE(&request->warnings);
    ARRAY_FREE(&request->ops);
    ARRAY_FREE(&request->command);
    ARRAY_FREE(&request->environment);
    ARRAY_FREE(&request->lock_files);
    ARRAY_FREE(&request->filter_fds);
    ARRAY_FREE(&request->next_layers);
    arena_free(&request->arena);
}

static void check_same_when_listed(const struct bwrap_request *direct, char *const *words,
                                   size_t count)
{
    struct bwrap_request request;
    struct error error;
    struct text expected = {0}, found = {0};
    list(words, count);
    assert(parse(&request, (char *[]){"--args", "3", "true", NULL}, &error) == 0);
    describe(&expected, direct);
    describe(&found, &request);
    assert(strcmp(expected.bytes, found.bytes) == 0);
    text_free(&expected);
    text_free(&found);
    request_free(&request);
}

static void check_request(const struct bwrap_request *request, char *const *words, size_t count)
{
    size_t option_words = count - request->command.count;
    for (size_t i = 0; i < request->command.count; i++)
        assert(request->command.items[i] == words[option_words + i]);
    FOR_EACH (op, &request->ops)
        check_op(op);
    check_variables(&request->environment);
    assert(!(request->added_capabilities & request->dropped_capabilities));
    bool has_list = false;
    bool has_spare_modifier = request->next_mode != UNSET || request->next_size;
    for (size_t i = 0; i < option_words; i++)
        has_list |= strcmp(words[i], "--args") == 0;
    if (!has_list && !has_spare_modifier && option_words + 3 <= MAX_WORDS)
        check_same_when_listed(request, words, option_words);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct bwrap_request request;
    struct error error = {0};
    struct text help = {0};
    word_array words = {0};
    char *rest = arena_copy_part(&arena, (const char *)data, size);
    size_t length = strlen(rest);
    text_free(&listed);
    if (length < size) /* what follows a NUL goes to the descriptor as it is */
        text_add_bytes(&listed, rest + length + 1, size - length - 1);
    for (char *word; (word = strsep(&rest, "\n"));)
        ARRAY_PUSH(&words, word);
    ARRAY_PUSH(&words, NULL);

    if (parse(&request, words.items, &error) < 0) {
        assert(*error.text && error.code == ERROR_OTHER);
    } else if (request.action == REQUEST_HELP) {
        bwrap_help(&help, "bwrap");
        assert(starts_with(help.bytes, "usage: "));
    } else if (request.action != REQUEST_VERSION) {
        assert((request.action == REQUEST_RUN) == (request.command.count > 0));
        check_request(&request, words.items, words.count - 1);
    }
    request_free(&request);
    text_free(&help);
    ARRAY_FREE(&words);
    arena_free(&arena);
    return 0;
}
