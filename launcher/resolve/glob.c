/*
 * Globs: first as text, then expanded over the tree, one component at a time.
 *
 * The syntax is *, ?, [...], ** for any depth, and a backslash before a literal character.
 * fnmatch(3) cannot be used, because a static program has no locale and its ? would then miss a
 * character of several bytes.
 */
#include <ctype.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>

#include "launcher/resolve/internal.h"

static uint32_t take_literal(const char **at)
{
    if (**at == '\\' && (*at)[1])
        (*at)++;
    return take_character(at);
}

static const struct {
    const char *name;
    int (*has)(int character);
} classes[] = {
    {"[:alnum:]", isalnum}, {"[:alpha:]", isalpha}, {"[:blank:]", isblank},
    {"[:cntrl:]", iscntrl}, {"[:digit:]", isdigit}, {"[:graph:]", isgraph},
    {"[:lower:]", islower}, {"[:print:]", isprint}, {"[:punct:]", ispunct},
    {"[:space:]", isspace}, {"[:upper:]", isupper}, {"[:xdigit:]", isxdigit},
};

static bool take_set_item(const char **at, uint32_t character)
{
    for (size_t i = 0; **at == '[' && i < COUNT_OF(classes); i++) {
        if (starts_with(*at, classes[i].name)) {
            *at += strlen(classes[i].name);
            return character < 0x80 && classes[i].has((int)character);
        }
    }
    uint32_t first = take_literal(at), last = first;
    if (**at == '-' && (*at)[1] && (*at)[1] != ']') {
        (*at)++;
        last = take_literal(at);
    }
    return first <= character && character <= last;
}

/* Returns what follows the set that starts at `at`, or NULL if none does. */
static const char *match_set(const char *at, uint32_t character, uint32_t other, bool *matches)
{
    if (*at++ != '[')
        return NULL;
    bool is_negated = *at == '!' || *at == '^', is_listed = false;
    at += is_negated;
    do {
        if (!*at)
            return NULL;
        const char *item = at;
        is_listed |= take_set_item(&at, character);
        is_listed |= other != character && take_set_item(&item, other);
    } while (*at != ']');
    *matches = is_listed != is_negated;
    return at + 1;
}

/* Compares one letter and its combining marks, and moves past them on both sides. */
static bool match_letter(const char **pattern, uint32_t found, const char **name)
{
    uint32_t wanted = take_literal(pattern);
    const char *wanted_marks = *pattern, *found_marks = *name;
    unsigned wanted_count = take_combining_marks(pattern);
    unsigned found_count = take_combining_marks(name);
    if (wanted_count < found_count)
        return may_compose_to(wanted, found, found_marks);
    if (found_count < wanted_count)
        return may_compose_to(found, wanted, wanted_marks);
    return wanted == found &&
           strncmp(wanted_marks, found_marks, (size_t)(*pattern - wanted_marks)) == 0;
}

static bool match_one(const char **pattern, const char **name, enum likeness likeness)
{
    uint32_t character = take_character(name);
    uint32_t other = likeness == LIKE_IN_ANY_CASE ? other_case(character) : character;
    bool matches = true;
    const char *rest =
        **pattern == '?' ? *pattern + 1 : match_set(*pattern, character, other, &matches);
    if (!rest && likeness == LIKE_IN_ANY_FORM)
        return match_letter(pattern, character, name);
    if (!rest) {
        uint32_t wanted = take_literal(pattern);
        return wanted == character || wanted == other;
    }
    *pattern = rest;
    return matches;
}

/* A glob such as *.key meets every name in a tree, and its last bytes rule out most of them. */
static bool ends_differently(const char *pattern, const char *name)
{
    for (size_t i = strlen(pattern), j = strlen(name); i > 0 && j > 0; i--, j--) {
        unsigned char wanted = (unsigned char)pattern[i - 1], found = (unsigned char)name[j - 1];
        if (wanted >= 0x80 || found >= 0x80 || wanted == '*' || wanted == '?' || wanted == ']' ||
            wanted == '\\')
            return false;
        if (tolower(wanted) != tolower(found))
            return true;
    }
    return false;
}

/* Only the latest star ever needs to backtrack, so no input takes exponential time. */
static bool pattern_resembles(const char *pattern, const char *name, enum likeness likeness)
{
    const char *after_star = NULL, *star_end = NULL;
    if (ends_differently(pattern, name))
        return false;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = name;
        } else if (!*pattern || !match_one(&pattern, &name, likeness)) {
            if (!after_star)
                return false;
            take_character(&star_end);
            pattern = after_star;
            name = star_end;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

bool pattern_matches(const char *pattern, const char *name)
{
    return pattern_resembles(pattern, name, LIKE_EXACTLY);
}

static const char *pattern_quote(struct arena *arena, const char *name)
{
    char *pattern = arena_allocate(arena, strlen(name) * 2 + 1), *end = pattern;
    for (; *name; name++) {
        if (strchr("*?[\\", *name))
            *end++ = '\\';
        *end++ = *name;
    }
    return pattern;
}

const char *pattern_literal(struct arena *arena, const char *pattern)
{
    char *name = arena_allocate(arena, strlen(pattern) + 1), *end = name;
    for (; *pattern; pattern++) {
        if (strchr("*?[", *pattern))
            return NULL;
        if (*pattern == '\\' && pattern[1])
            pattern++;
        *end++ = *pattern;
    }
    return name;
}

static bool is_any_depth(const char *part)
{
    return strcmp(part, "**") == 0;
}

const char **pattern_split(struct arena *arena, const char *pattern)
{
    const char **parts = arena_allocate(arena, (strlen(pattern) / 2 + 2) * sizeof *parts);
    size_t count = 0;
    char *rest = arena_copy(arena, pattern);
    for (const char *part; (part = strsep(&rest, "/"));) {
        bool is_repeat = is_any_depth(part) && count && is_any_depth(parts[count - 1]);
        if (*part && strcmp(part, ".") != 0 && !is_repeat)
            parts[count++] = part;
    }
    if (count && is_any_depth(parts[count - 1]))
        parts[count - 1] = NULL;
    return parts;
}

static const char *after_first_name(const char *path)
{
    path += strcspn(path, "/");
    return path + (*path == '/');
}

static bool matches_first_name(const char *pattern, const char *path, enum likeness likeness)
{
    char name[PATH_MAX]; /* FUSE, exFAT and NTFS allow names of more than NAME_MAX bytes. */
    size_t length = strcspn(path, "/");
    if (length >= sizeof name)
        return false;
    *(char *)mempcpy(name, path, length) = '\0';
    return pattern_resembles(pattern, name, likeness);
}

/* is_next[i] says that the names so far match all that comes before parts[i]. */
static enum glob_reach take_name(const char *const *parts, bool *is_next, size_t count,
                                 const char *path, bool may_be_last, enum likeness likeness)
{
    enum glob_reach reach = GLOB_MISSES;
    for (size_t i = 0; i < count; i++)
        is_next[i + 1] |= is_next[i] && is_any_depth(parts[i]);
    for (size_t i = count; i-- > 0;) {
        if (is_next[i] && is_any_depth(parts[i])) {
            reach = reach ? reach : GLOB_MAY_MATCH_BENEATH;
        } else if (is_next[i]) {
            is_next[i] = false;
            if ((may_be_last || i + 1 < count) && matches_first_name(parts[i], path, likeness)) {
                is_next[i + 1] = true;
                reach = GLOB_LEADS_THROUGH;
            }
        }
    }
    return is_next[count] ? GLOB_COVERS : reach;
}

/* A match counts only if its last name starts at or after `first`, and before `end`. */
static enum glob_reach reach_between(const char *const *parts, const char *path, const char *first,
                                     const char *end, enum likeness likeness)
{
    size_t count = 0;
    while (parts[count])
        count++;
    bool *is_next = allocate(count + 1);
    enum glob_reach reach = count ? GLOB_LEADS_THROUGH : GLOB_COVERS;
    for (is_next[0] = true; *path && reach && reach != GLOB_COVERS; path = after_first_name(path))
        reach = take_name(parts, is_next, count, path, path >= first && path < end, likeness);
    free(is_next);
    return reach;
}

enum glob_reach pattern_reach(const char *const *parts, const char *path, enum likeness likeness)
{
    return reach_between(parts, path, path, path + strlen(path), likeness);
}

static enum glob_reach reach_from_base(const struct path_glob *glob, const char *path, size_t first,
                                       size_t end, enum likeness likeness)
{
    if (!path_is_within(path, glob->base))
        return path_is_within(glob->base, path) ? GLOB_LEADS_THROUGH : GLOB_MISSES;
    const char *rest = path + strlen(glob->base);
    return reach_between(glob->parts, rest + (*rest == '/'), path + first, path + end, likeness);
}

enum glob_reach path_glob_reach(const struct path_glob *glob, const char *path,
                                enum likeness likeness)
{
    return reach_from_base(glob, path, 0, strlen(path), likeness);
}

size_t glob_overruled_length(const struct path_glob *glob, const char *path)
{
    size_t longest = 0;
    for (const struct glob_exception *allow = glob->exceptions; allow; allow = allow->next) {
        size_t length = allow->is_named ? strlen(allow->path) : path_parent_length(allow->path);
        if (length > longest && path_is_within(path, allow->path))
            longest = length;
    }
    return longest;
}

enum glob_reach read_glob_reach(const struct path_glob *glob, const struct access_rule *rule,
                                const char *path, bool is_file, enum likeness likeness)
{
    if (rule->access == ACCESS_HIDDEN || rule->is_private || rule->is_device ||
        rule->denial == DENIAL_SYSTEM)
        return GLOB_MISSES;
    size_t end = is_file && glob->names_directory ? path_parent_length(path) : strlen(path);
    return reach_from_base(glob, path, glob_overruled_length(glob, path), end, likeness);
}

size_t glob_count_any_depth(const struct path_glob *glob)
{
    size_t count = 0;
    for (const char **part = glob->parts; *part; part++)
        count += is_any_depth(*part);
    return count;
}

const struct path_glob *plan_read_glob(const struct plan *plan, const char *path, bool is_file)
{
    const struct access_rule *rule = plan_rule(plan, path);
    FOR_EACH (glob, &plan->read_globs)
        if (read_glob_reach(glob, rule, path, is_file, LIKE_EXACTLY) == GLOB_COVERS)
            return glob;
    return NULL;
}

struct glob_search {
    const struct plan *plan;
    const char *copy;
    const struct path_glob *glob;
};

static bool has_read_glob(void *context, const char *original, const struct copy_name *copy)
{
    struct glob_search *search = context;
    (void)copy;
    search->glob = plan_read_glob(search->plan, original, true);
    return search->glob && !search->glob->is_for_directories &&
           glob_overruled_length(search->glob, search->copy) < strlen(search->copy);
}

const struct path_glob *plan_read_glob_of_original(const struct plan *plan, const char *path)
{
    struct glob_search search = {plan, path, NULL};
    return plan->read_globs.count && path_is_copy(path, has_read_glob, &search) ? search.glob
                                                                                : NULL;
}

/* Symlinks can multiply the walks through even a small tree. */
enum { MAX_WALKS = 1000000 };

struct search {
    struct tree *tree;
    const char *part;
    bool is_any_depth;  /* The part came after "**". */
    path_walks reached; /* These are the results of the current part. */
    path_walks blocked; /* These are collected over all parts. */
    size_t walks_left;
    const struct node *look_alike; /* A part missed this name only by the form of an accent. */
};

static bool is_look_alike(const char *part, const char *name)
{
    return !is_ascii(part) && !pattern_matches(part, name) &&
           pattern_resembles(part, name, LIKE_IN_ANY_FORM);
}

static const struct node *find_look_alike(struct tree *tree, const struct node *node)
{
    if (node->presence != ABSENT || is_ascii(node->name) || !tree_list(tree, node->parent))
        return NULL;
    const char *part = pattern_quote(&tree->arena, node->name);
    for (const struct directory_entry *entry = node->parent->entries; entry; entry = entry->next)
        if (is_look_alike(part, entry->name))
            return tree_child(tree, node->parent, entry->name);
    return NULL;
}

static int refuse_look_alike(const struct path_rule *rule, const struct node *look_alike,
                             struct error *error)
{
    return fail(
        error,
        "%s: %s misses %s, whose accents are encoded differently (Unicode has a "
        "precomposed and a decomposed form); copy the name from ls, or put * for the letter",
        rule->origin, rule->path, look_alike->path);
}

int glob_check_accents(struct tree *tree, const struct path_rule *rule, struct node *absent,
                       struct error *error)
{
    const struct node *first = node_first_absent(absent);
    /* It may instead come from a symlink. */
    bool is_typed = strstr(rule->path, first->name) != NULL;
    const struct node *look_alike = is_typed ? find_look_alike(tree, first) : NULL;
    return look_alike ? refuse_look_alike(rule, look_alike, error) : 0;
}

static bool spend_walk(struct search *search)
{
    if (search->walks_left)
        search->walks_left--;
    return search->walks_left > 0;
}

static void reach(struct search *search, struct path_walk from, const char *name)
{
    if (!spend_walk(search))
        return;
    struct path_walk walk = walk_on(search->tree, from, name);
    if (!search->look_alike)
        search->look_alike = find_look_alike(search->tree, walk.end);
    if (walk.outcome != WALK_BLOCKED && !walk_exists(walk))
        return;
    walk = walk_follow(search->tree, walk);
    ARRAY_PUSH(walk.outcome == WALK_BLOCKED ? &search->blocked : &search->reached, walk);
}

static void search_directory(struct search *search, struct path_walk directory);

static bool part_matches(const struct search *search, struct node *directory, const char *name)
{
    return pattern_matches(search->part, name) ||
           (directory->letter_case != CASE_MATTERS &&
            pattern_resembles(search->part, name, LIKE_IN_ANY_CASE) &&
            tree_ignores_case(search->tree, directory));
}

static void search_entry(struct search *search, struct path_walk directory, const char *name,
                         bool is_directory)
{
    if (part_matches(search, directory.end, name))
        reach(search, directory, name);
    else if (is_look_alike(search->part, name))
        search->look_alike = tree_child(search->tree, directory.end, name);
    if (search->is_any_depth && is_directory) {
        directory.end = tree_subdirectory(search->tree, directory.end, name);
        if (!directory.end->is_sandbox_own)
            search_directory(search, directory);
    }
}

/* An allow rule may reach past a directory that cannot be listed, so the names that such rules use
 * are tried. */
static void search_unlistable(struct search *search, struct path_walk directory)
{
    FOR_EACH (known, &directory.end->children)
        search_entry(search, directory, (*known)->name, node_is(*known, FILE_DIRECTORY));
    directory.end = tree_deepest_seen(search->tree, directory.end);
    directory.outcome = WALK_BLOCKED;
    ARRAY_PUSH(&search->blocked, directory);
}

static void search_directory(struct search *search, struct path_walk directory)
{
    struct node *node = directory.end;
    bool is_repeat =
        node->glob_round == search->tree->glob_round && node->glob_traversed == directory.traversed;
    if (is_repeat || !spend_walk(search))
        return;
    node->glob_round = search->tree->glob_round;
    node->glob_traversed = directory.traversed;

    if (node->is_sandbox_own || !tree_list(search->tree, node)) {
        search_unlistable(search, directory);
        return;
    }
    if (strcmp(search->part, "..") == 0) /* No listing includes this name. */
        reach(search, directory, "..");
    for (const struct directory_entry *entry = node->entries; entry; entry = entry->next)
        search_entry(search, directory, entry->name, entry->type == FILE_DIRECTORY);
}

static void take_part(struct search *search)
{
    const char *name = pattern_literal(&search->tree->arena, search->part);
    path_walks starts = search->reached;
    search->reached = (path_walks){0};
    search->tree->glob_round++;
    FOR_EACH (start, &starts) {
        if (!walk_exists(*start) ||
            !(node_is(start->end, FILE_DIRECTORY) || start->end->is_sandbox_own))
            continue;
        if (name && !search->is_any_depth)
            reach(search, *start, name);
        else
            search_directory(search, *start);
    }
    ARRAY_FREE(&starts);
}

static int expand_pattern(struct tree *tree, const struct path_rule *rule, match_array *matches,
                          struct error *error)
{
    struct search search = {.tree = tree, .walks_left = MAX_WALKS};
    ARRAY_PUSH(&search.reached, walk_at(tree->root));
    for (const char **part = pattern_split(&tree->arena, rule->pattern); *part; part++) {
        search.is_any_depth = strcmp(*part, "**") == 0;
        part += search.is_any_depth;
        search.part = *part;
        take_part(&search);
    }
    FOR_EACH (walk, &search.reached)
        if (!rule->names_directory || node_is(walk->end, FILE_DIRECTORY))
            ARRAY_PUSH(matches, (struct match){*walk, rule, false});
    FOR_EACH (walk, &search.blocked)
        ARRAY_PUSH(matches, (struct match){*walk, rule, false});
    ARRAY_FREE(&search.reached);
    ARRAY_FREE(&search.blocked);
    if (!search.walks_left)
        return fail(error, "%s: %s leads to more than 1,000,000 paths; narrow the glob",
                    rule->origin, rule->path);
    return search.look_alike ? refuse_look_alike(rule, search.look_alike, error) : 0;
}

/* Returns the one path that a rule names, or NULL. A final "**" names the directory itself. */
static const char *plain_path(struct arena *arena, const struct path_rule *rule)
{
    if (!rule->pattern)
        return rule->path;
    size_t length = strlen(rule->pattern);
    while (length >= 3 && strncmp(rule->pattern + length - 3, "/**", 3) == 0)
        length -= 3;
    return pattern_literal(arena, arena_copy_part(arena, rule->pattern, length));
}

static bool passes_absent_name(struct path_walk walk)
{
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (step->node->presence == ABSENT)
            return true;
    return false;
}

static int expand_rule(struct tree *tree, const struct path_rule *rule, match_array *matches,
                       struct error *error)
{
    const char *path = plain_path(&tree->arena, rule);
    if (path) {
        struct path_walk walk = walk_path(tree, tree->root, path);
        ARRAY_PUSH(matches, (struct match){walk, rule, true});
        if (walk.end->presence != ABSENT)
            return 0;
        struct node *first = node_first_absent(walk.end);
        if (writable_tree_of(first) && tree_ignores_case(tree, first->parent))
            node_keep(first); /* A later rule with another spelling must find this node. */
        return glob_check_accents(tree, rule, walk.end, error);
    }
    /* A name such as [id] looks like a glob, so it also counts literally if it exists. */
    size_t count_before = matches->count;
    struct path_walk named = walk_on(tree, walk_at(tree->root), rule->path);
    if (walk_exists(named) && !passes_absent_name(named))
        ARRAY_PUSH(matches, (struct match){walk_follow(tree, named), rule, true});
    int result = expand_pattern(tree, rule, matches, error);
    if (matches->count == count_before)
        ARRAY_PUSH(matches,
                   (struct match){{.end = tree->root, .outcome = WALK_FAILED}, rule, false});
    return result;
}

int glob_expand(struct tree *tree, const path_rules *rules, match_array *matches,
                struct error *error)
{
    FOR_EACH (rule, rules)
        if (expand_rule(tree, rule, matches, error) < 0)
            return -1;
    return 0;
}

bool glob_is_for_directories(const struct path_rule *rule)
{
    return rule->names_directory || (rule->pattern && is_any_depth(path_last_name(rule->pattern)));
}
