/* The files in /etc that would mislead a program inside. */
#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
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
    return is_visible && !node_is(name.end, FILE_DIRECTORY) ? name.end : NULL;
}

static const char filtered_origin[] = "network mode filtered";

static void set_content(struct resolver *resolver, struct node *name, const char *content,
                        const char *origin)
{
    node_keep(name);
    name->content = arena_copy(&resolver->plan->arena, content);
    name->content_origin = origin;
}

static void replace_file(struct resolver *resolver, const char *path, const char *content)
{
    struct node *file, *name = find_visible_file(resolver, path, &file);
    if (name)
        set_content(resolver, name, content, filtered_origin);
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
        set_content(resolver, name, copy.bytes, filtered_origin);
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

/* /etc/passwd or /etc/group. */
struct database {
    const char *path;
    /* The name of the next entry, and its id; NULL at the end. */
    const char *(*next)(FILE *stream, unsigned *id);
    struct node *name;
    const char *text;
};

static const char *next_user(FILE *stream, unsigned *id)
{
    const struct passwd *entry = fgetpwent(stream);
    *id = entry ? entry->pw_uid : 0;
    return entry ? entry->pw_name : NULL;
}

static const char *next_group(FILE *stream, unsigned *id)
{
    const struct group *entry = fgetgrent(stream);
    *id = entry ? entry->gr_gid : 0;
    return entry ? entry->gr_name : NULL;
}

/* Whether an entry has this id or, unless it is NULL, this name. In doubt, one does. */
static bool has_entry(const struct database *database, unsigned id, const char *name)
{
    if (!*database->text) /* Older versions of fmemopen refuse an empty buffer. */
        return false;
    FILE *stream = fmemopen((void *)database->text, strlen(database->text), "r");
    if (!stream)
        return true;
    bool is_found = false;
    unsigned found_id;
    for (const char *found; !is_found && (found = database->next(stream, &found_id));)
        is_found = found_id == id || (name && strcmp(found, name) == 0);
    (void)fclose(stream);
    return is_found;
}

/* Reads the database. False also if the command is not to see it. */
static bool lacks_id(struct resolver *resolver, struct database *database, unsigned id)
{
    struct node *file;
    database->name = find_visible_file(resolver, database->path, &file);
    database->text = database->name ? tree_read(&resolver->tree, file) : NULL;
    return database->text && !has_entry(database, id, NULL);
}

static void add_entry(struct resolver *resolver, const struct database *database, const char *entry)
{
    size_t length = strlen(database->text);
    const char *gap = length && database->text[length - 1] != '\n' ? "\n" : "";
    set_content(resolver, database->name,
                arena_printf(&resolver->tree.arena, "%s%s%s\n", database->text, gap, entry),
                "the caller has no entry");
}

/* One of the caller's variables, or NULL if it would not stay one field of one line. */
static const char *field_from(const struct resolver *resolver, const char *variable)
{
    const char *value = callers_variable(resolver, variable);
    for (const char *at = value; at && *at; at++)
        if (*at == ':' || iscntrl((unsigned char)*at))
            return NULL;
    return value;
}

static const char *path_from(const struct resolver *resolver, const char *variable,
                             const char *fallback)
{
    const char *path = field_from(resolver, variable);
    return path && *path == '/' ? path : fallback;
}

static const char *choose_user_name(struct resolver *resolver, const struct database *users)
{
    static const char *const variables[] = {"USER", "LOGNAME"};
    unsigned uid = resolver->caller->uid;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *name = field_from(resolver, variables[i]);
        /* These would start a comment or one of nss_compat's directives. */
        if (name && !strchr("#+- ", *name) && !has_entry(users, uid, name))
            return name;
    }
    return arena_printf(&resolver->tree.arena, "user%u", uid);
}

/* The sockets of sssd, nslcd and systemd-userdbd are closed inside, so only these files answer. */
int name_the_caller(struct resolver *resolver)
{
    struct arena *arena = &resolver->tree.arena;
    unsigned uid = resolver->caller->uid, gid = resolver->caller->gid;
    struct database users = {.path = "/etc/passwd", .next = next_user};
    struct database groups = {.path = "/etc/group", .next = next_group};
    if (!lacks_id(resolver, &users, uid))
        return 0;
    const char *name = choose_user_name(resolver, &users);
    add_entry(resolver, &users,
              arena_printf(arena, "%s:x:%u:%u::%s:%s", name, uid, gid,
                           path_from(resolver, "HOME", "/"),
                           path_from(resolver, "SHELL", "/bin/sh")));
    if (!lacks_id(resolver, &groups, gid))
        return 0;
    if (gid != uid || has_entry(&groups, gid, name))
        name = arena_printf(arena, "group%u", gid);
    add_entry(resolver, &groups, arena_printf(arena, "%s:x:%u:", name, gid));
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
    for (const struct directory_entry *entry = route.end->entries; entry; entry = entry->next)
        if (pattern_matches("*.conf", entry->name))
            node_mark(route.end, MARK_DENY_READ, "ssh would refuse these files");
    return 0;
}
