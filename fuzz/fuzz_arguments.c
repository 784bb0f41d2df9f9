/*
 * Command lines: the command arrives unchanged, and a proxy password stays neither in the
 * arguments nor in a message. The input is one word a line.
 */
#include <assert.h>
#include <string.h>

#include "conf/conf.h"
#include "conf/internal.h"
#include "fuzz/harness.h"

typedef ARRAY(char *) word_array;

/* The fuzzer must not open files of its own choosing. */
static bool names_a_file(struct arena *arena, const char *word)
{
    return option_find(arena_copy_part(arena, word, strcspn(word, "="))) == OPTION_CONF;
}

static word_array split(struct arena *arena, const uint8_t *data, size_t size)
{
    static const char *const files[] = {"--conf=/dev/null", "--conf=/dev/fd/999", "--conf=/"};
    word_array words = {0};
    ARRAY_PUSH(&words, "nsbox");
    ARRAY_PUSH(&words, arena_copy(arena, "--parent-proxy=http://me:hunter2@proxy:1"));
    char *rest = arena_copy_part(arena, (const char *)data, size);
    for (char *word; (word = strsep(&rest, "\n"));)
        ARRAY_PUSH(&words, names_a_file(arena, word)
                               ? arena_copy(arena, files[strlen(word) % COUNT_OF(files)])
                               : word);
    return words;
}

static void check_command(string_array command, word_array words)
{
    assert(command.count >= 2 && !command.items[command.count - 1]);
    if (command.count == 4 && strcmp(command.items[1], "-c") == 0)
        return;
    char **given = words.items + words.count - (command.count - 1);
    for (size_t i = 0; command.items[i]; i++)
        assert(command.items[i] != given[i] && strcmp(command.items[i], given[i]) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *const environment[] = {"HOME=/home/me", NULL};
    struct arena arena = {0};
    struct invocation invocation;
    struct error error = {0};
    word_array words = split(&arena, data, size);
    word_array originals = split(&arena, data, size);
    if (invocation_parse(&invocation, (int)words.count, words.items, environment, &error) < 0)
        assert(*error.text && (!strstr(error.text, "hunter2") || memmem(data, size, "hunter2", 7)));
    else if (invocation.action == ACTION_RUN)
        check_command(invocation.command, originals);
    assert(!strstr(words.items[1], "hunter2"));
    invocation_free(&invocation);
    ARRAY_FREE(&words);
    ARRAY_FREE(&originals);
    arena_free(&arena);
    return 0;
}
