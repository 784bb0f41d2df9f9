/* Canonical paths as strings: absolute, with no link, ".", "..", doubled or final slash. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether `path` is `folder` or lies beneath it. */
bool path_is_within(const char *path, const char *folder);
/* An order in which everything beneath a folder comes straight after it. */
int path_compare(const char *left, const char *right);
const char *path_last_name(const char *path);
/* The length of the part that names the parent folder. The parent of "/" is "/". */
size_t path_parent_length(const char *path);
