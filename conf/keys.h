/*
 * The tables of policy keys and command-line options. The file reader, the flags, --help, the
 * manual's tables and the shell completions all come from them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum section { SECTION_NONE, SECTION_FILESYSTEM, SECTION_NETWORK, SECTION_PROCESS, SECTION_END };

enum value_type {
    /* Lists. */
    VALUE_PATHS,
    VALUE_DENIED_PATHS,
    VALUE_UNPROTECT,
    VALUE_DOMAINS,
    VALUE_DENIED_DOMAINS,
    VALUE_RANGES,
    VALUE_BRIDGES,
    VALUE_PUBLISHED,
    VALUE_ASSIGNMENTS,
    VALUE_NAMES,
    VALUE_KEPT_NAMES,
    VALUE_DESCRIPTORS,
    VALUE_SYSCALLS,
    /* Single values. */
    VALUE_FIRST_SINGLE,
    VALUE_CHOICE = VALUE_FIRST_SINGLE,
    VALUE_YES_NO,
    VALUE_DEPTH,
    VALUE_DIRECTORY,
    VALUE_PROXY,
    VALUE_TIMEOUT,
    VALUE_SIZE_LIMIT,
    VALUE_TIME_LIMIT,
    VALUE_COUNT_LIMIT,
};

/* How a key or option presents itself. */
struct usage {
    const char *name;
    const char *value; /* NULL, a word that stands for the value, or its choices with | between */
    const char *summary;
    bool is_terse; /* --help leaves out the summary */
};

struct key {
    enum section section;
    enum value_type type;
    size_t place; /* the field's offset in struct policy; for a limit, its resource */
    struct usage usage;
    const char *preset; /* the default in words, or NULL */
};

enum option {
    OPTION_CONF,
    OPTION_PLAN,
    OPTION_EXPLAIN,
    OPTION_EXPLAIN_HOST,
    OPTION_DOCTOR,
    OPTION_VIOLATIONS,
    OPTION_SUGGEST,
    OPTION_EVENTS_FD,
    OPTION_CONTROL_FD,
    OPTION_BWRAP,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
};

enum { KEY_COUNT = 31, MAX_NAME_LENGTH = 40 };

extern const char *const section_names[SECTION_END];
extern const struct key policy_keys[KEY_COUNT];
extern const struct usage command_options[OPTION_COUNT];

/* Names are compared without regard to letter case, "_" and "-". */
enum section section_find(const char *name); /* SECTION_NONE if there is none */
const struct key *key_find(const char *name);
enum option option_find(const char *name); /* OPTION_COUNT if there is none */

/* The likeliest meaning of a name that was not found. */
const char *section_nearest(const char *name);
const char *key_nearest(const char *name, bool or_option);

bool key_is_list(const struct key *key);

struct flag {
    char text[MAX_NAME_LENGTH];
};

/* "--allow-write" for "allow_write". */
struct flag flag_of(const char *name);
