/* Allocation, arenas and growing arrays. Running out of memory ends the process with 125. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#include "base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

void *allocate(size_t size); /* zeroed */
void *reallocate(void *memory, size_t count, size_t size);

/* Memory that is freed all at once. A zeroed arena is empty. */
struct arena {
    struct arena_block *newest;
};

void *arena_allocate(struct arena *arena, size_t size); /* zeroed */
char *arena_copy(struct arena *arena, const char *string);
char *arena_copy_part(struct arena *arena, const char *bytes, size_t length); /* adds a NUL */
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);
void arena_free(struct arena *arena);

/* A zeroed array is empty. A push may move the items, so its value must not point into them. */
#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

void *array_with_room(void *items, size_t count, size_t *capacity, size_t size);

#define ARRAY_PUSH(array, ...)                                                            \
    ((array)->items = array_with_room((array)->items, (array)->count, &(array)->capacity, \
                                      sizeof(__typeof__(*(array)->items))),               \
     (array)->items[(array)->count] = (__VA_ARGS__), (void)(array)->count++)

#define ARRAY_FREE(array) \
    (free((void *)(array)->items), (array)->items = NULL, (array)->count = (array)->capacity = 0)

/* Declares `item` as a pointer to each element in turn. */
#define FOR_EACH(item, array)                                  \
    for (__typeof__((array)->items + 0) item = (array)->items; \
         item && item < (array)->items + (array)->count; item++)

typedef ARRAY(const char *) string_array;
typedef ARRAY(int) int_array;
