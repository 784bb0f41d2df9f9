#include "base/base.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { ARENA_BLOCK_SIZE = 16 * 1024 };

struct arena_block {
    struct arena_block *older;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

static void *or_exit(void *memory)
{
    static const char message[] = "nsbox: cannot allocate: out of memory\n";
    if (!memory) {
        (void)write_all(STDERR_FILENO, message, sizeof message - 1);
        _exit(EXIT_SETUP);
    }
    return memory;
}

void *allocate(size_t size)
{
    return or_exit(calloc(1, size));
}

void *reallocate(void *memory, size_t count, size_t size)
{
    return or_exit(reallocarray(memory, count, size));
}

void *arena_allocate(struct arena *arena, size_t size)
{
    struct arena_block *block = arena->newest;
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!block || block->size - block->used < size) {
        size_t room = size > ARENA_BLOCK_SIZE ? size : ARENA_BLOCK_SIZE;
        block = reallocate(NULL, 1, sizeof *block + room);
        *block = (struct arena_block){.older = arena->newest, .size = room};
        arena->newest = block;
    }
    block->used += size;
    return memset(block->bytes + block->used - size, 0, size);
}

char *arena_copy(struct arena *arena, const char *string)
{
    return arena_copy_part(arena, string, strlen(string));
}

char *arena_copy_part(struct arena *arena, const char *bytes, size_t length)
{
    return memcpy(arena_allocate(arena, length + 1), bytes, length);
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    char *formatted;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&formatted, format, arguments);
    va_end(arguments);
    char *copy = arena_copy(arena, or_exit(length < 0 ? NULL : formatted));
    free(formatted);
    return copy;
}

void arena_free(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}

void *array_with_room(void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = count ? count * 2 : 8;
    return reallocate(items, *capacity, size);
}
