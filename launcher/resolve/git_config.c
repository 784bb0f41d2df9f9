/* The two settings in a git directory's config that bear on its masks. */
#include <string.h>
#include <strings.h>

#include "launcher/resolve/resolver.h"

static bool is_false(const char *value)
{
    static const char *const words[] = {"false", "no", "off", "0"};
    size_t length = strcspn(value, " \t\r\n#;");
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strlen(words[i]) == length && strncasecmp(value, words[i], length) == 0)
            return true;
    return false;
}

bool reads_worktree_config(struct resolver *resolver, struct node *common)
{
    static const char key[] = "worktreeconfig";
    struct route config = route_walk(&resolver->tree, common, "config");
    const char *text = tree_read(&resolver->tree, config.end);
    if (!text)
        return route_exists(config);
    while ((text = strcasestr(text, key))) {
        text += strlen(key);
        if (!is_false(text + strspn(text, " \t=")))
            return true;
    }
    return false;
}

/* What follows "=", without quotes, backslashes, a comment and the blanks around it. */
static const char *read_value(struct arena *arena, const char *at)
{
    at += strspn(at, " \t");
    char *value = arena_allocate(arena, strcspn(at, "\n") + 1);
    size_t length = 0, kept = 0;
    for (bool is_quoted = false; !strchr(is_quoted ? "\n" : "\n#;", *at); at++) {
        if (*at == '"') {
            is_quoted = !is_quoted;
            continue;
        }
        at += *at == '\\' && !strchr("\n", at[1]);
        value[length++] = *at;
        if (is_quoted || !strchr(" \t\r", *at))
            kept = length;
    }
    value[kept] = '\0';
    return value;
}

/* The value of core.worktree, or NULL. */
static const char *configured_work_tree(struct arena *arena, const char *at)
{
    static const char section[] = "[core]", key[] = "worktree";
    const char *value = NULL;
    for (bool is_core = false; *(at += strspn(at, " \t\r\n")); at += strcspn(at, "\n")) {
        if (*at == '[')
            is_core = strncasecmp(at, section, strlen(section)) == 0;
        if (!is_core || strncasecmp(at, key, strlen(key)) != 0)
            continue;
        at += strlen(key) + strspn(at + strlen(key), " \t");
        if (*at == '=')
            value = read_value(arena, at + 1);
    }
    return value;
}

/* Beside a commondir, git ignores core.worktree, so `git clean` would work on the wrong folder. */
int check_work_trees(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    FOR_EACH (found, &resolver->git_directories) {
        struct node *directory = found->route.end;
        if (!found->work_tree || !tree_child(tree, directory, "commondir")->marks[MARK_HOLD] ||
            !state_is_writable(state_of(directory)))
            continue;
        const char *config = tree_read(tree, route_walk(tree, directory, "config").end);
        const char *path = config ? configured_work_tree(&tree->arena, config) : NULL;
        if (path && route_walk(tree, directory, path).end != found->work_tree)
            return fail(resolver->error,
                        "cannot hold %s/commondir: git would then ignore its core.worktree; add "
                        "that path to unprotect",
                        directory->path);
    }
    return 0;
}
