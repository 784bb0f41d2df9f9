/*
 * The files in /etc that would mislead a program inside. Three are replaced so that names go to the
 * bridge's stub resolver, and two so that the caller has an entry with the right home.
 */
#include <ctype.h>
#include <grp.h>
#include <stdio.h>
#include <string.h>

#include "launcher/resolve/internal.h"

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

/* Copies nsswitch.conf with "files dns" as the sources of hosts. Says whether that changed it. */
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

static const char *new_nsswitch(struct resolver *resolver, struct node *file)
{
    const char *original = tree_read(&resolver->tree, file), *content = NULL;
    struct text copy = {0};
    if (original && rewrite_hosts_line(&copy, original))
        content = plan_copy(resolver, copy.bytes);
    text_free(&copy);
    return content;
}

/* Without a search line, glibc takes one from the host name. An older musl then needs ndots. */
static const char *new_resolv_conf(struct resolver *resolver, struct node *file)
{
    (void)resolver, (void)file;
    return "nameserver 127.0.0.1\nsearch .\noptions ndots:0\n";
}

static const char *new_hosts(struct resolver *resolver, struct node *file)
{
    (void)file;
    const char *name = resolver->caller->host_name;
    if (!name || !*name || strpbrk(name, " \t\r\n#"))
        return "127.0.0.1 localhost\n::1 localhost\n";
    return arena_printf(&resolver->plan->arena,
                        "127.0.0.1 localhost\n::1 localhost\n127.0.0.1 %s\n", name);
}

/* Says whether the text has this id or this name, which may be NULL. A line of passwd(5) begins as
 * one of group(5) does, with a name, a password and an id, so one parser reads both. */
static bool has_entry(const char *text, unsigned id, const char *name)
{
    if (!*text) /* Older versions of fmemopen(3) refuse an empty buffer. */
        return false;
    FILE *stream = fmemopen((void *)text, strlen(text), "r");
    if (!stream)
        return true;
    const struct group *entry = fgetgrent(stream);
    while (entry && entry->gr_gid != id && !(name && strcmp(entry->gr_name, name) == 0))
        entry = fgetgrent(stream);
    (void)fclose(stream);
    return entry != NULL;
}

static const char *missing_newline(const char *text)
{
    return *text && text[strlen(text) - 1] != '\n' ? "\n" : "";
}

/* Returns one of the caller's variables, or NULL if it would not stay one field of one line. */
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

static const char *choose_user_name(struct resolver *resolver, const char *passwd)
{
    static const char *const variables[] = {"USER", "LOGNAME"};
    unsigned uid = resolver->caller->uid;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *name = field_from(resolver, variables[i]);
        /* These characters would start a comment or a directive of nss_compat. */
        if (name && !strchr("#+- ", *name) && !has_entry(passwd, uid, name))
            return name;
    }
    return arena_printf(&resolver->tree.arena, "user%u", uid);
}

/* Returns NULL if the command has the caller's home, or if passwd(5) cannot express its own. */
static const char *own_home(const struct resolver *resolver)
{
    const char *home = resolver->plan->home.directory;
    return home && !strpbrk(home, ":\n") ? home : NULL;
}

/* Java and ssh take the home directory from here, and ignore HOME. */
static const char *with_own_home(struct resolver *resolver, const char *text)
{
    const char *home = own_home(resolver);
    if (!home)
        return NULL;
    struct passwd_field field = passwd_home_field(text, resolver->caller->uid);
    if (!field.start || (field.length == strlen(home) && starts_with(field.start, home)))
        return NULL;
    return arena_printf(&resolver->plan->arena, "%.*s%s%s", (int)(field.start - text), text, home,
                        field.start + field.length);
}

/* The sockets of sssd, nslcd and systemd-userdbd cannot be reached from inside, so a user from a
 * directory service would have no name there, and ssh refuses to run without one. */
static const char *new_passwd(struct resolver *resolver, struct node *file)
{
    unsigned uid = resolver->caller->uid, gid = resolver->caller->gid;
    const char *text = tree_read(&resolver->tree, file);
    if (!text)
        return NULL;
    if (has_entry(text, uid, NULL))
        return with_own_home(resolver, text);
    const char *home = own_home(resolver) ? own_home(resolver) : path_from(resolver, "HOME", "/");
    resolver->added_user = choose_user_name(resolver, text);
    return arena_printf(&resolver->plan->arena, "%s%s%s:x:%u:%u::%s:%s\n", text,
                        missing_newline(text), resolver->added_user, uid, gid, home,
                        path_from(resolver, "SHELL", "/bin/sh"));
}

static const char *new_group(struct resolver *resolver, struct node *file)
{
    unsigned gid = resolver->caller->gid;
    const char *name = resolver->added_user, *text = tree_read(&resolver->tree, file);
    if (!text || has_entry(text, gid, NULL))
        return NULL;
    if (gid != resolver->caller->uid || has_entry(text, gid, name))
        name = arena_printf(&resolver->tree.arena, "group%u", gid);
    return arena_printf(&resolver->plan->arena, "%s%s%s:x:%u:\n", text, missing_newline(text), name,
                        gid);
}

static const char no_entry[] = "the caller has no entry";

/* Returns the content that a file has inside, or NULL if the host's will do. */
typedef const char *file_rewriter(struct resolver *resolver, struct node *file);

/* The name itself is covered even if it is a symlink, so nothing depends on where that leads. */
static void replace(struct resolver *resolver, const char *path, file_rewriter *rewrite,
                    const char *origin)
{
    struct tree *tree = &resolver->tree;
    struct path_walk walk = walk_on(tree, walk_at(tree->root), path);
    struct node *name = walk.end;
    if (!walk_exists(walk) || node_is(name, FILE_DIRECTORY))
        return;
    struct node *file = walk_follow(tree, walk).end;
    if (state_shows_host(state_of(file)) && (name->is_shown || state_shows_host(state_of(name))))
        name->content = rewrite(resolver, file);
    name->content_origin = resolver->added_user ? no_entry : origin;
    if (name->content)
        node_keep(name);
}

int replace_system_files(struct resolver *resolver)
{
    static const char filtered[] = "network mode filtered";
    if (resolver->policy->network.mode == NETWORK_FILTERED) {
        replace(resolver, "/etc/resolv.conf", new_resolv_conf, filtered);
        replace(resolver, "/etc/hosts", new_hosts, filtered);
        replace(resolver, "/etc/nsswitch.conf", new_nsswitch, filtered);
    }
    replace(resolver, "/etc/passwd", new_passwd, "the command's home");
    if (resolver->added_user)
        replace(resolver, "/etc/group", new_group, no_entry);
    return 0;
}

/* In the user namespace root's files seem to be nobody's, and ssh refuses to include those. */
int hide_ssh_includes(struct resolver *resolver)
{
    if (resolver->caller->uid == 0)
        return 0;
    struct path_walk walk =
        walk_path(&resolver->tree, resolver->tree.root, "/etc/ssh/ssh_config.d");
    if (!walk_exists(walk) || walk.end->status.is_callers || !tree_list(&resolver->tree, walk.end))
        return 0;
    for (const struct directory_entry *entry = walk.end->entries; entry; entry = entry->next)
        if (pattern_matches("*.conf", entry->name))
            node_mark(walk.end, MARK_DENY_READ, "ssh would refuse these files");
    return 0;
}
