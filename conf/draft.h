/* A Policy while its files and flags are being read. Only conf/ and its tests include this. */
#pragma once

#include "conf/arguments.h"
#include "conf/keys.h"
#include "conf/quote.h"

enum { MAX_FILE_SIZE = 4 << 20, MAX_LINE_LENGTH = 8 << 10 };

struct draft {
    struct policy *policy;
    const char *start_directory;
    char *const *environment;
    const char *origins[KEY_COUNT]; /* where each key last got an item; NULL if it never did */
};

/* One item of a list, or a single value. */
struct item {
    const struct key *key;
    const char *text; /* as written, with its quotes */
    const char *origin;
    bool is_flag;
};

/* Adds the item to the policy. The error gives the cause, and does not repeat the item. */
typedef int item_reader(struct draft *draft, const struct item *item, struct error *error);

/* values.c */
item_reader draft_add;
/* A list that is named with no item. */
void draft_add_nothing(struct draft *draft, const struct key *key);
void *draft_field(const struct draft *draft, const struct item *item);
/* NULL if it is unset or empty. */
const char *draft_variable(const struct draft *draft, const char *name, size_t length);
/* The item without its quotes. */
const char *item_value(struct draft *draft, const struct item *item);
bool parse_yes_no(const char *word, bool *is_yes);
/* Whether the text could hold user:password@host, and so must stay out of messages. */
bool may_hold_password(const char *text);

/* paths.c */
item_reader read_paths, read_unprotect, read_directory;
/* One path that is no glob, taken from `text`, which is a part of the item. */
int read_one_path(struct draft *draft, const struct item *item, const char *text,
                  struct path_rule *rule, struct error *error);
const char *absolute_path(struct draft *draft, const char *path);

/* network.c */
item_reader read_domain, read_range, read_bridge, read_published, read_proxy;
int inherit_proxies(struct draft *draft, struct error *error);

/* process.c */
item_reader read_assignment, read_name, read_descriptor, read_syscall, read_timeout, read_limit;

/* file.c and ini.c. `name` is how messages call the file. */
int draft_read_file(struct draft *draft, const char *name, struct error *error);
int draft_read_text(struct draft *draft, const char *name, const char *bytes, size_t length,
                    struct error *error);

/* finish.c: fills in what one key implies for another, and refuses keys that contradict. */
int draft_finish(struct draft *draft, const struct invocation *invocation, struct error *error);
