/* What the files of conf/ share. Only they and their tests include this. */
#pragma once

#include "conf/conf.h"

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\ufeff"
#define NOT_UTF8 "a NUL byte or UTF-16 text; save the file as UTF-8"

/* ---- keys.c: the tables of keys and options. ---- */

enum section { SECTION_NONE, SECTION_FILESYSTEM, SECTION_NETWORK, SECTION_PROCESS, SECTION_END };

/* How a value is read. `readers` in policy.c has a function for each type. */
enum value_type {
    /* Lists, whose field in the Policy is an ARRAY. */
    VALUE_PATHS,
    VALUE_DENIED_PATHS,
    VALUE_UNPROTECT,
    VALUE_DOMAINS,
    VALUE_DENIED_DOMAINS,
    VALUE_REQUESTS,
    VALUE_SECRETS,
    VALUE_RANGES,
    VALUE_BRIDGES,
    VALUE_PUBLISHED,
    VALUE_ASSIGNMENTS,
    VALUE_NAMES,
    VALUE_KEPT_NAMES,
    VALUE_DESCRIPTORS,
    VALUE_SYSCALLS,
    VALUE_IGNORED,
    /* Single values. */
    VALUE_FIRST_SINGLE,
    VALUE_CHOICE = VALUE_FIRST_SINGLE,
    VALUE_YES_NO,
    VALUE_DEPTH,
    VALUE_DIRECTORY,
    VALUE_HOME,
    VALUE_PROXY,
    VALUE_TIMEOUT,
    VALUE_USER,
    VALUE_SIZE,
    VALUE_COUNT,
    VALUE_CPU,
    VALUE_SIZE_LIMIT,
    VALUE_TIME_LIMIT,
    VALUE_COUNT_LIMIT,
};

/* How --help and the manual show a key or an option. */
struct usage {
    const char *name;
    const char *value; /* A word such as PATH, choices separated by |, or NULL for no value. */
    const char *summary;
    bool is_terse; /* --help leaves out the summary. */
};

struct key {
    enum section section;
    enum value_type type;
    size_t place; /* The field's offset in struct policy or, for a limit, its resource. */
    struct usage usage;
    const char *preset; /* The default as the manual states it, or NULL. */
};

enum option {
    OPTION_CONF,
    OPTION_INIT,
    OPTION_SETTINGS,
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

enum { MAX_KEYS = 64, MAX_NAME_LENGTH = 40 };

extern const char *const section_names[SECTION_END];
extern const struct key policy_keys[];
extern const size_t key_count;
extern const struct usage command_options[OPTION_COUNT];

/* Names are compared without regard to letter case, "_" and "-". */
enum section section_find(const char *name); /* SECTION_NONE if there is none */
const struct key *key_find(const char *name);
enum option option_find(const char *name); /* OPTION_COUNT if there is none */

struct best_match {
    const char *name;
    size_t likeness;
};

/* Keeps `known` if it is more like `typed` than the best name so far. */
void consider_name(struct best_match *best, const char *typed, const char *known);
/* These return the known name that is most like a misspelt one. */
const char *section_nearest(const char *name);
const char *key_nearest(const char *name, bool or_option);

bool key_is_list(const struct key *key);

struct flag {
    char text[MAX_NAME_LENGTH];
};

/* Returns "--allow-write" for "allow_write". */
struct flag flag_of(const char *name);

/* ---- policy.c: from items to a Policy. ---- */

enum { MAX_FILE_SIZE = 4 << 20, MAX_LINE_LENGTH = 8 << 10 };

/* A Policy while its files and flags are being read. */
struct draft {
    struct policy *policy;
    const char *start_directory;
    char *const *environment;
    string_array command;
    size_t foreign_path_count; /* It counts the paths in JSON settings that this machine lacks. */
    const char *first_foreign_path;
    const char *origins[MAX_KEYS]; /* Where each key was last set, or NULL. */
};

/* One item of a list, or a single value. */
struct item {
    const struct key *key;
    const char *text; /* The item as written, with its quotes. */
    const char *origin;
    bool is_flag; /* The text is one literal item, from a flag or a JSON string. */
    bool is_never_glob;
};

/* Adds the item to the policy. The error gives the cause, and does not repeat the item. */
typedef int item_reader(struct draft *draft, const struct item *item, struct error *error);

/* Passes the item to the reader of its key's type. */
item_reader draft_add;
/* Notes that an item is valid, but probably does not do what was meant. */
void draft_warn(struct draft *draft, const struct item *item, const char *text);
/* Records that a list was named, even if it has no item. */
void draft_name_list(struct draft *draft, const struct key *key);
/* Reads JSON if `is_json` is set or the file looks like it, and otherwise INI. */
int draft_read_file(struct draft *draft, const char *name, bool is_json, struct error *error);
/* Fills in what one key implies for another, and refuses keys that contradict each other. */
int draft_finish(struct draft *draft, const struct invocation *invocation, struct error *error);

/* ---- values.c: what every reader uses, and the readers of the simplest types. ---- */

item_reader read_yes_no, read_choice, read_depth;
/* Returns the field of the Policy that the item's key fills. */
void *draft_field(const struct draft *draft, const struct item *item);
/* Returns where the key with this name was last set, or NULL. */
const char *draft_origin(const struct draft *draft, const char *name);
/* Returns the value of one of the caller's variables, or NULL if it is unset or empty. */
const char *draft_variable(const struct draft *draft, const char *name, size_t length);
/* Returns the item without its quotes. */
const char *item_value(struct draft *draft, const struct item *item);
bool parse_yes_no(const char *word, bool *is_yes);
/* Whether the text could contain user:password@host, and so must stay out of messages. */
bool may_hold_password(const char *text);

/*
 * A position in a value. A quote mark opens only where a word could start, so that the one in
 * /home/o'brien is a character like any other.
 */
struct scan {
    const char *at;
    char quote; /* The quote mark that encloses the character last returned, or NUL. */
    bool in_word;
    bool is_literal; /* Quote marks are ordinary characters, as in a flag. */
};

/* Returns the next character that is not an opening or closing quote, or NUL at the end. */
char scan_next(struct scan *scan);
/* Returns what is left, without its quotes. */
char *scan_rest(struct scan scan, struct arena *arena);
/* Whether all of the string is within one pair of quotes. */
bool is_quoted(const char *string);

/* ---- paths.c, network.c, requests.c and process.c: the readers of the other types. ---- */

item_reader read_paths, read_unprotect, read_directory, read_home;
/* Reads one path that is not a glob from `text`, which is a part of the item. */
int read_one_path(struct draft *draft, const struct item *item, const char *text,
                  struct path_rule *rule, struct error *error);
const char *absolute_path(struct draft *draft, const char *path);

item_reader read_domain, read_range, read_bridge, read_published, read_proxy;
int network_finish(struct draft *draft, const struct invocation *invocation, struct error *error);

item_reader read_request, read_secret;
void requests_finish(struct network_policy *network);

item_reader read_assignment, read_name, read_descriptor, read_syscall, read_ignored_violation,
    read_timeout, read_limit, read_total, read_user;
int process_finish(const struct draft *draft, const struct invocation *invocation,
                   struct error *error);

/* ---- ini.c: the INI format. ---- */

int ini_read(struct draft *draft, const char *name, const char *bytes, size_t length,
             struct error *error);

/* ---- json.c and settings.c: the JSON settings of srt and Claude Code. ---- */

#define JSON_SPACE " \t\r\n"

/* No value has the type JSON_ANY, which is for saying that any type will do. */
enum json_type {
    JSON_ANY,
    JSON_NULL,
    JSON_BOOLEAN,
    JSON_NUMBER,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT
};

struct json {
    enum json_type type;
    unsigned line;
    const char *name; /* The key of an object's member, or NULL. */
    const char *text; /* A string after decoding, another scalar as written, or else "". */
    const struct json *parent, *first, *next;
};

#define FOR_EACH_JSON(child, value) \
    for (const struct json *child = (value)->first; child; (child) = (child)->next)

/* `name` is how messages refer to the file. */
int json_parse(struct json *root, const char *name, const struct text *text, struct arena *arena,
               struct error *error);
/* Returns NULL if there is no such member, or if the value is not an object. */
const struct json *json_member(const struct json *object, const char *name);

int settings_read(struct draft *draft, const char *name, const struct text *text,
                  struct error *error);

/* ---- spelling.c: paths as input methods, word processors and Windows spell them. ---- */

/* Real names contain full-width characters too, so a path is read in more than one way. */
enum respelling {
    RESPELL_SYNTAX,     /* Only a leading ~, slashes and variables are converted. */
    RESPELL_SEPARATORS, /* Look-alike commas and spaces become newlines too. */
    RESPELL_ALL,        /* Every character that looks like an ASCII one is converted. */
};

/*
 * Returns the path with ASCII for its look-alikes, slashes for backslashes, and ${NAME} for %NAME%
 * and $env:NAME. Invisible characters are dropped, and so are the quotes and blanks around it.
 */
char *respell(struct arena *arena, const char *path, enum respelling respelling);

/* Whether the path contains only characters that can be read in just one way. */
bool is_plainly_spelt(const char *path);
/* Whether the string contains what a word processor or a web page leaves in a pasted line. */
bool has_typography(const char *string);
/* Whether the string contains a character that is invisible, or looks like an ASCII one. */
bool has_look_alike(const char *string);
/* Whether the string contains a character that looks like a comma, a semicolon or a space. */
bool has_wide_separator(const char *string);

enum quoting { QUOTING_NONE, QUOTING_DOUBLE, QUOTING_SINGLE };

#define WIDE_LIST "it looks like a list; put a plain comma between two paths, or quotes around one"

/* Returns why the path is probably a typo, or NULL. `is_respelled` ignores what respell fixes. */
const char *doubt_about_spelling(struct arena *arena, const char *path, enum quoting quoting,
                                 bool is_respelled);
