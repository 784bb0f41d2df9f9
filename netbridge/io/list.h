/* A circular list whose links are embedded in the items. A zeroed link is in no list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct link {
    struct link *previous, *next;
};

static inline void list_init(struct link *list)
{
    list->previous = list->next = list;
}

static inline bool list_is_empty(const struct link *list)
{
    return list->next == list;
}

static inline void list_remove(struct link *link)
{
    if (link->next) {
        link->previous->next = link->next;
        link->next->previous = link->previous;
        *link = (struct link){0};
    }
}

/* Moves the link to just before `place`, which is the end if that is the list itself. */
static inline void list_append(struct link *place, struct link *link)
{
    list_remove(link);
    *link = (struct link){place->previous, place};
    place->previous->next = link;
    place->previous = link;
}
