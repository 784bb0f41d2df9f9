/*
 * On FAT, 9p, SMB and in a casefold directory of ext4, several spellings name one file. The rules
 * compare bytes, so each path is first given the spelling that they use. A table finds the rule
 * that a name resembles. Only then, which is rare, is the file system asked whether it tells them
 * apart.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "launcher/resolve/resolve.h"

enum { NTFS_MAGIC = 0x5346544e, NTFS3_MAGIC = 0x7366746e, VBOXSF_MAGIC = 0x786f4256 };

/* The characters that Unicode's case folding turns into ASCII, and those that ext4 ignores. */
static const struct {
    uint32_t first, last;
    const char *folded;
} special_characters[] = {
    {0xad, 0xad, ""},        {0xdf, 0xdf, "ss"},     {0x17f, 0x17f, "s"},
    {0x34f, 0x34f, ""},      {0x61c, 0x61c, ""},     {0x115f, 0x1160, ""},
    {0x17b4, 0x17b5, ""},    {0x180b, 0x180f, ""},   {0x1e9e, 0x1e9e, "ss"},
    {0x200b, 0x200f, ""},    {0x202a, 0x202e, ""},   {0x2060, 0x206f, ""},
    {0x212a, 0x212a, "k"},   {0x3164, 0x3164, ""},   {0xfb00, 0xfb00, "ff"},
    {0xfb01, 0xfb01, "fi"},  {0xfb02, 0xfb02, "fl"}, {0xfb03, 0xfb03, "ffi"},
    {0xfb04, 0xfb04, "ffl"}, {0xfb05, 0xfb06, "st"}, {0xfe00, 0xfe0f, ""},
    {0xfeff, 0xfeff, ""},    {0xffa0, 0xffa0, ""},   {0xfff0, 0xfff8, ""},
    {0x1bca0, 0x1bca3, ""},  {0x1d173, 0x1d17a, ""}, {0xe0000, 0xe0fff, ""},
};

/*
 * Any other character is dropped, and so is the letter before a combining mark. All accented
 * letters then look alike, in either case and in either normal form, which errs on the side of
 * refusing.
 */
static char *fold_character(uint32_t code, const char *start, char *end)
{
    for (size_t i = 0; i < COUNT_OF(special_characters); i++)
        if (code >= special_characters[i].first && code <= special_characters[i].last)
            return stpcpy(end, special_characters[i].folded);
    bool is_combining = code >= 0x300 && code <= 0x36f;
    if (is_combining && end > start)
        end--;
    *end = '?';
    return end + 1;
}

/* No result is longer than its input. FAT and SMB ignore trailing dots and spaces. */
void fold_name(const char *name, size_t length, char folded[NAME_MAX + 1])
{
    char *end = folded;
    for (const char *at = name; at < name + length && end < folded + NAME_MAX - 3;) {
        uint32_t code = (unsigned char)*at;
        size_t size = code < 0x80 ? 0 : decode_utf8(at, &code);
        if (size)
            end = fold_character(code, folded, end);
        else
            *end++ = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
        at += size ? size : 1;
    }
    while (end > folded + 1 && (end[-1] == '.' || end[-1] == ' '))
        end--;
    *end = '\0';
}

bool fold_path(const char *path, size_t kept, char folded[LONG_PATH])
{
    char *end = mempcpy(folded, path, kept);
    *end = '\0';
    for (const char *name = path + kept; *name;) {
        size_t length = strcspn(name, "/");
        fold_name(name, length, end);
        end += strlen(end);
        name += length;
        if (*name == '/') {
            end = stpcpy(end, "/");
            name++;
        }
    }
    return strcmp(path, folded) != 0;
}

bool directory_may_ignore_case(int directory)
{
    static const unsigned long flagged[] = {EXT4_SUPER_MAGIC, TMPFS_MAGIC, F2FS_SUPER_MAGIC,
                                            BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
    struct statfs mount;
    int flags = 0;
    SCOPED_FD fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fstatfs(fd, &mount) < 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(flagged); i++)
        if ((unsigned long)mount.f_type == flagged[i])
            return syscall(SYS_ioctl, fd, FS_IOC_GETFLAGS, &flags) == 0 && flags & FS_CASEFOLD_FL;
    return true;
}

/* These are FAT and NTFS, and the protocols through which they may be served. */
bool directory_may_have_short_names(int directory)
{
    static const uint32_t types[] = {MSDOS_SUPER_MAGIC, NTFS_MAGIC,       NTFS3_MAGIC,
                                     CIFS_SUPER_MAGIC,  SMB2_SUPER_MAGIC, V9FS_MAGIC,
                                     FUSE_SUPER_MAGIC,  VBOXSF_MAGIC};
    struct statfs mount;
    if (fstatfs(directory, &mount) < 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((uint32_t)mount.f_type == types[i])
            return true;
    return false;
}

/* A name that a rule's path has. Its children form a tree of tsearch(3), keyed by `folded`. */
struct rule_name {
    const char *folded, *name;
    void *children;
    struct rule_name *next; /* Another name with the same folded form. */
};

static int compare_spellings(const void *left, const void *right)
{
    return strcmp(((const struct rule_name *)left)->folded,
                  ((const struct rule_name *)right)->folded);
}

static struct rule_name *find_alike(void *const *tree, const char *name, size_t length)
{
    char folded[NAME_MAX + 1];
    fold_name(name, length, folded);
    struct rule_name *const *found =
        tfind(&(struct rule_name){.folded = folded}, tree, compare_spellings);
    return found ? *found : NULL;
}

static struct rule_name *find_exact(struct rule_name *alike, const char *name, size_t length)
{
    while (alike && (strncmp(alike->name, name, length) != 0 || alike->name[length]))
        alike = alike->next;
    return alike;
}

static struct rule_name *add_name(struct arena *arena, void **tree, const char *name, size_t length)
{
    char folded[NAME_MAX + 1];
    struct rule_name *alike = find_alike(tree, name, length);
    struct rule_name *spelling = find_exact(alike, name, length);
    if (spelling)
        return spelling;
    fold_name(name, length, folded);
    spelling = arena_allocate(arena, sizeof *spelling);
    spelling->folded = arena_copy(arena, folded);
    spelling->name = arena_copy_part(arena, name, length);
    if (alike) {
        spelling->next = alike->next;
        alike->next = spelling;
    } else if (!tsearch(spelling, tree, compare_spellings)) {
        _exit(EXIT_SETUP);
    }
    return spelling;
}

/* The directory of the path that was added last. Sorted paths often share it. */
struct last_directory {
    const char *path;
    size_t length; /* This includes the final slash. */
    void **tree;
};

static void add_path(struct server *server, const char *path, struct last_directory *last)
{
    if (strncmp(path, last->path, last->length) != 0)
        *last = (struct last_directory){"/", 1, &server->spellings};
    for (const char *name = path + last->length; *name; name = path + last->length) {
        size_t length = strcspn(name, "/");
        void **children = &add_name(&server->arena, last->tree, name, length)->children;
        if (!name[length])
            break;
        *last = (struct last_directory){path, last->length + length + 1, children};
    }
}

static void add_folded_rule(struct server *server, struct access_rule rule)
{
    char folded[LONG_PATH];
    fold_path(rule.path, (size_t)(path_last_name(rule.path) - rule.path), folded);
    rule.path = arena_copy(&server->arena, folded);
    ARRAY_PUSH(&server->folded.rules, rule);
}

void spellings_collect(struct server *server)
{
    struct last_directory last = {"/", 1, &server->spellings};
    FOR_EACH (rule, &server->plan->rules) {
        add_path(server, rule->path, &last);
        add_folded_rule(server, *rule);
    }
    sort_rules(&server->folded);
    FOR_EACH (path, &server->plan->pinned_paths)
        add_path(server, *path, &last);
    FOR_EACH (glob, &server->plan->broker.write_globs)
        add_path(server, glob->base, &last);
    FOR_EACH (glob, &server->plan->read_globs)
        add_path(server, glob->base, &last);
}

/* If the rule's name exists and the other does not, the directory has told them apart. */
static bool are_one_name(int directory, const char *rules_name, const char *other)
{
    struct statx status;
    if (!directory_may_ignore_case(directory))
        return false;
    return examine(directory, rules_name, &status) < 0 || examine(directory, other, &status) == 0 ||
           errno != ENOENT;
}

static struct rule_name *choose(struct rule_name *alike, char path[LONG_PATH], char *name,
                                size_t length)
{
    char other[PATH_MAX + 1];
    (void)snprintf(other, sizeof other, "%.*s", (int)length, name);
    char first = *name;
    *name = '\0';
    SCOPED_FD directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    *name = first;
    if (directory < 0 && errno == ENOENT)
        return NULL;
    while (alike && directory >= 0 && !are_one_name(directory, alike->name, other))
        alike = alike->next;
    return alike;
}

void spell_as_rules(const struct server *server, char path[LONG_PATH])
{
    void *const *tree = &server->spellings;
    for (char *name = path; *name++ == '/' && *name && *tree;) {
        size_t length = strcspn(name, "/");
        struct rule_name *alike = find_alike(tree, name, length);
        struct rule_name *spelling = find_exact(alike, name, length);
        if (alike && !spelling)
            spelling = choose(alike, path, name, length);
        if (!spelling)
            return;
        size_t new_length = strlen(spelling->name), rest = strlen(name + length) + 1;
        if (name + new_length + rest > path + LONG_PATH)
            return;
        memmove(name + new_length, name + length, rest);
        name = mempcpy(name, spelling->name, new_length);
        tree = &spelling->children;
    }
}

void spell_last_as_rules(const struct server *server, char path[LONG_PATH], int directory)
{
    void *const *tree = &server->spellings;
    char *last = strrchr(path, '/') + 1;
    for (const char *name = path + 1; tree && name < last; name += strcspn(name, "/") + 1) {
        size_t length = strcspn(name, "/");
        struct rule_name *spelling = find_exact(find_alike(tree, name, length), name, length);
        tree = spelling ? &spelling->children : NULL;
    }
    struct rule_name *alike = tree ? find_alike(tree, last, strlen(last)) : NULL;
    if (!alike || find_exact(alike, last, strlen(last)))
        return;
    while (alike && !are_one_name(directory, alike->name, last))
        alike = alike->next;
    if (alike)
        memcpy(last, alike->name, strlen(alike->name) + 1);
}
