/* What nsbox knows of git's files. It reads them itself and never runs git. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/memory.h"

/* config.c: the syntax of git-config(1). Pure. */

struct git_setting {
    const char *section;    /* in lower case; empty before the first header */
    const char *subsection; /* NULL if there is none */
    const char *key;        /* in lower case */
    const char *value;      /* NULL for a key with no "=" */
    size_t start, end;      /* its bytes in the text, from the key up to the final newline */
};

/* A zeroed config is empty. */
struct git_config {
    ARRAY(struct git_setting) settings; /* in the file's order */
    size_t malformed_line;              /* from 1; 0 if git accepts the whole text */
    struct arena arena;
};

/* Appends the settings. False if git would die on the text; those before the fault are kept. */
bool git_config_parse(struct git_config *config, const char *text, size_t length);
void git_config_free(struct git_config *config);
/* The last setting of that name, which is the one in force, or NULL. `subsection` may be NULL. */
const struct git_setting *git_config_find(const struct git_config *config, const char *section,
                                          const char *subsection, const char *key);
/* 1 or 0 as git reads a value, which may be NULL, as a boolean; -1 if git would die on it. */
int git_boolean(const char *value);
