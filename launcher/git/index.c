/*
 * Reads git's index, as gitformat-index(5) describes it. These functions do no I/O. The checksum is
 * not verified, since git does not verify it either.
 */
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "launcher/git/internal.h"

enum {
    MTIME_OFFSET = 8,
    MODE_OFFSET = 24,
    SIZE_OFFSET = 36,
    ID_OFFSET = 40,
    FLAG_NAME_LENGTH = 0x0fff,
    FLAG_STAGE = 0x3000,
    FLAG_EXTENDED = 0x4000,
    FLAG_SKIP_WORKTREE = 0x4000, /* among the extended ones */
};

struct reader {
    const unsigned char *at, *end;
    uint32_t version;
    size_t id_size;
    char path[PATH_MAX]; /* of the last entry, on which version 4 builds the next */
    size_t path_length;
    bool starts_block; /* The next entry builds on nothing. */
};

struct extension {
    const unsigned char *name, *body;
    size_t size;
};

static const unsigned char *take(struct reader *reader, size_t count)
{
    if (count > (size_t)(reader->end - reader->at))
        return NULL;
    reader->at += count;
    return reader->at - count;
}

static uint32_t big_endian(const unsigned char *bytes, size_t count)
{
    uint32_t number = 0;
    for (size_t i = 0; i < count; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* How much of the last path goes, in the offset encoding of gitformat-pack(5). */
static bool cut_path(struct reader *reader)
{
    for (size_t count = 0; count <= reader->path_length; count = (count + 1) << 7) {
        const unsigned char *byte = take(reader, 1);
        if (!byte)
            return false;
        count |= *byte & 0x7fu;
        if (!(*byte & 0x80) && count <= reader->path_length) {
            reader->path_length -= count;
            return true;
        }
    }
    return false;
}

static bool read_path(struct reader *reader, const unsigned char *entry)
{
    if (reader->version >= 4 && !cut_path(reader))
        return false;
    if (reader->version < 4 || reader->starts_block)
        reader->path_length = 0;
    size_t length = strnlen((const char *)reader->at, (size_t)(reader->end - reader->at));
    size_t padding = reader->version < 4 ? 8 - ((size_t)(reader->at - entry) + length) % 8 : 1;
    const unsigned char *rest = take(reader, length + padding);
    if (!rest || reader->path_length + length >= sizeof reader->path)
        return false;
    memcpy(reader->path + reader->path_length, rest, length + 1);
    reader->path_length += length;
    return true;
}

static bool read_entry(struct reader *reader, struct git_index_entry *entry)
{
    const unsigned char *head = take(reader, ID_OFFSET + reader->id_size + 2);
    if (!head)
        return false;
    uint32_t flags = big_endian(reader->at - 2, 2);
    size_t extra_size = flags & FLAG_EXTENDED ? 2 : 0;
    const unsigned char *extra = take(reader, extra_size);
    if (!extra || !read_path(reader, head))
        return false;
    *entry = (struct git_index_entry){
        .id = head + ID_OFFSET,
        .mode = big_endian(head + MODE_OFFSET, 4),
        .size = big_endian(head + SIZE_OFFSET, 4),
        .mtime = big_endian(head + MTIME_OFFSET, 4),
        .is_checked_out =
            !(flags & FLAG_STAGE) && !(big_endian(extra, extra_size) & FLAG_SKIP_WORKTREE),
    };
    return (flags & FLAG_NAME_LENGTH) == reader->path_length;
}

/* Only the checksum follows the last one. */
static bool has_extension(const struct reader *reader)
{
    return (size_t)(reader->end - reader->at) != reader->id_size;
}

static bool read_extension(struct reader *reader, struct extension *extension)
{
    extension->name = take(reader, 8);
    if (!extension->name)
        return false;
    extension->size = big_endian(extension->name + 4, 4);
    extension->body = take(reader, extension->size);
    return extension->body != NULL;
}

static bool read_extensions(struct reader *reader, struct git_index *index)
{
    struct extension extension;
    while (has_extension(reader)) {
        if (!read_extension(reader, &extension) || memcmp(extension.name, "link", 4) == 0)
            return false;
        /* The root comes first: an empty name, and a count that is -1 once it is invalid. */
        if (memcmp(extension.name, "TREE", 4) == 0)
            index->matches_a_tree = extension.size > 1 && extension.body[1] != '-';
    }
    return true;
}

bool git_index_parse(struct git_index *index, const void *bytes, size_t length,
                     bool (*is_wanted)(const void *context, const char *path), const void *context)
{
    /* The file does not say whether it uses SHA-1 or SHA-256, but only one of them adds up. */
    static const size_t id_sizes[] = {GIT_SHA1_SIZE, GIT_SHA256_SIZE};
    const unsigned char *head = bytes;
    if (length < 12 || memcmp(head, "DIRC", 4) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(id_sizes); i++) {
        struct reader reader = {head + 12, head + length, big_endian(head + 4, 4),
                                .id_size = id_sizes[i]};
        struct git_index_entry entry;
        uint32_t left = big_endian(head + 8, 4);
        for (; left > 0 && read_entry(&reader, &entry); left--) {
            if (!is_wanted(context, reader.path))
                continue;
            entry.path = arena_copy(&index->arena, reader.path);
            ARRAY_PUSH(&index->entries, entry);
        }
        index->id_size = id_sizes[i];
        if (left == 0 && read_extensions(&reader, index))
            return true;
        git_index_free(index);
    }
    return false;
}

void git_index_free(struct git_index *index)
{
    ARRAY_FREE(&index->entries);
    arena_free(&index->arena);
    index->matches_a_tree = false;
}

/* ---- Whether an index is harmless ---- */

bool git_is_index_name(const char *name)
{
    return strcasecmp(name, "index") == 0 ||
           strncasecmp(name, "sharedindex.", strlen("sharedindex.")) == 0;
}

/* FAT and NTFS drop dots and spaces at the end of a name, and have a short name for .git. */
static bool is_forbidden_name(const char *name, size_t length)
{
    if (length == 2 && starts_with(name, ".."))
        return true;
    while (length > 0 && (name[length - 1] == '.' || name[length - 1] == ' '))
        length--;
    return (length == 4 && strncasecmp(name, ".git", length) == 0) ||
           (length == 5 && strncasecmp(name, "git~1", length) == 0);
}

static bool stays_in_work_tree(const char *path)
{
    bool stays = *path != '/';
    for (size_t length; stays && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        stays = !is_forbidden_name(path, length);
    }
    return stays;
}

static bool has_harmless_entries(struct reader *reader, uint32_t count)
{
    struct git_index_entry entry;
    for (reader->starts_block = true; count > 0; count--, reader->starts_block = false)
        if (!read_entry(reader, &entry) || !stays_in_work_tree(reader->path))
            return false;
    return true;
}

/* With threads, git reads the entries from the offsets in the IEOT extension instead. */
static bool has_harmless_blocks(struct reader *reader, const unsigned char *head,
                                const unsigned char *table, size_t size)
{
    uint32_t left = big_endian(head + 8, 4);
    reader->path_length = 0;
    for (size_t i = 4; i + 8 <= size; i += 8) {
        uint32_t offset = big_endian(table + i, 4), count = big_endian(table + i + 4, 4);
        reader->at = head;
        if (count > left || !take(reader, offset) || !has_harmless_entries(reader, count))
            return false;
        left -= count;
    }
    return left == 0;
}

/* Git looks for EOIE from the end, and then takes the extensions from the offset that it holds. */
static bool has_no_other_extensions(const struct reader *reader, const unsigned char *head)
{
    const size_t hash_sizes[] = {20, reader->id_size};
    for (size_t i = 0; i < COUNT_OF(hash_sizes); i++) {
        size_t distance = 12 + hash_sizes[i] + reader->id_size;
        if (distance <= (size_t)(reader->end - head) &&
            memcmp(reader->end - distance, "EOIE\0\0\0", 7) == 0 &&
            big_endian(reader->end - distance + 8, 4) != (size_t)(reader->at - head))
            return false;
    }
    return true;
}

/* Git may read more into a malformed index than this does, so that is not harmless. */
bool git_index_is_harmless(const void *bytes, size_t length, size_t id_size)
{
    const unsigned char *head = bytes;
    if (length < 12 || memcmp(head, "DIRC\0\0\0", 7) != 0 || head[7] > 4)
        return true;
    struct reader reader = {head + 12, head + length, head[7], .id_size = id_size};
    if (!has_harmless_entries(&reader, big_endian(head + 8, 4)) ||
        !has_no_other_extensions(&reader, head))
        return false;
    struct extension extension, table = {0};
    while (has_extension(&reader)) {
        if (!read_extension(&reader, &extension))
            return false;
        if (!table.name && memcmp(extension.name, "IEOT", 4) == 0)
            table = extension;
    }
    return !table.name || has_harmless_blocks(&reader, head, table.body, table.size);
}
