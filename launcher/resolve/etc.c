/* The files in /etc that would mislead a program inside. */
#include <string.h>

#include "launcher/resolve/pattern.h"
#include "launcher/resolve/resolver.h"

/* The name itself is covered, link or not, so that nothing depends on where a link leads. */
static struct node *find_visible_file(struct resolver *resolver, const char *path,
                                      struct node **file)
{
    struct route name = route_find(&resolver->tree, route_at(resolver->tree.root), path);
    if (!route_exists(name))
        return NULL;
    *file = route_follow(&resolver->tree, name).end;
    bool is_visible = state_shows_host(state_of(*file)) &&
                      (name.end->is_shown || state_shows_host(state_of(name.end)));
    return is_visible && !node_is(name.end, FILE_FOLDER) ? name.end : NULL;
}

static void set_content(struct resolver *resolver, struct node *name, const char *content)
{
    node_keep(name);
    name->content = arena_copy(&resolver->plan->arena, content);
}

static void replace_file(struct resolver *resolver, const char *path, const char *content)
{
    struct node *file, *name = find_visible_file(resolver, path, &file);
    if (name)
        set_content(resolver, name, content);
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

static bool is_files_then_dns(const char *sources)
{
    static const char *const wanted[] = {":", "files", "dns"};
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        sources = skip_blanks(sources);
        if (!starts_with(sources, wanted[i]))
            return false;
        sources += strlen(wanted[i]);
    }
    return strchr("#\n", *skip_blanks(sources)) != NULL;
}

/* Copies nsswitch.conf with "files dns" as the sources of hosts. False if it said so already. */
static bool rewrite_hosts_line(struct text *copy, const char *line)
{
    bool is_changed = false;
    while (*line) {
        size_t length = strcspn(line, "\n");
        length += line[length] == '\n';
        const char *key = skip_blanks(line);
        size_t key_length = strcspn(key, ": \t\n");
        if (key_length == strlen("hosts") && starts_with(key, "hosts") &&
            !is_files_then_dns(key + key_length)) {
            text_add(copy, "hosts: files dns\n");
            is_changed = true;
        } else {
            text_add_bytes(copy, line, length);
        }
        line += length;
    }
    return is_changed;
}

static void adapt_nsswitch(struct resolver *resolver)
{
    struct node *file, *name = find_visible_file(resolver, "/etc/nsswitch.conf", &file);
    const char *original = name ? tree_read(&resolver->tree, file) : NULL;
    struct text copy = {0};
    if (original && rewrite_hosts_line(&copy, original))
        set_content(resolver, name, copy.bytes);
    text_free(&copy);
}

int replace_name_files(struct resolver *resolver)
{
    if (resolver->policy->network.mode != NETWORK_FILTERED)
        return 0;
    const char *host_name = resolver->caller->host_name;
    if (!host_name || host_name[strcspn(host_name, " \t\r\n#")])
        host_name = "";
    /* With no search line, glibc takes one from the host name; an older musl then needs ndots. */
    replace_file(resolver, "/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\noptions ndots:0\n");
    replace_file(resolver, "/etc/hosts",
                 arena_printf(&resolver->tree.arena, "127.0.0.1 localhost\n::1 localhost\n%s%s\n",
                              *host_name ? "127.0.0.1 " : "", host_name));
    adapt_nsswitch(resolver);
    return 0;
}

/* Inside, root's files seem to be nobody's, and ssh will not start if it is to include one. */
int hide_ssh_includes(struct resolver *resolver)
{
    if (resolver->caller->uid == 0)
        return 0;
    struct route route = route_walk(&resolver->tree, resolver->tree.root, "/etc/ssh/ssh_config.d");
    if (!route_exists(route) || route.end->status.is_callers ||
        !tree_list(&resolver->tree, route.end))
        return 0;
    for (const struct folder_entry *entry = route.end->entries; entry; entry = entry->next)
        if (pattern_matches("*.conf", entry->name))
            node_mark(route.end, MARK_DENY_READ, "ssh would refuse these files");
    return 0;
}
