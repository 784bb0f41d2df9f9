/* Tells a recursive removal on the host, such as rm -r, from the removal of one name. */
#pragma once

#include <stdbool.h>

/* Adds inotify watches where a removal of the directory would be at work. *watch starts as -1. */
void deletion_watch(int *watch, const char *path);
/* Whether names were removed there since the last call, and none was created. */
bool deletion_has_advanced(int watch);
