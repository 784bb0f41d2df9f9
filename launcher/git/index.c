/* Reads the entries of git's index. The checksum is not verified: nothing here rests on it. */
#include <limits.h>
#include <string.h>

#include "launcher/git/git.h"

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
    if (reader->version < 4)
        reader->path_length = 0;
    else if (!cut_path(reader))
        return false;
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

static bool read_extensions(struct reader *reader, struct git_index *index)
{
    while ((size_t)(reader->end - reader->at) != reader->id_size) {
        const unsigned char *head = take(reader, 8);
        size_t size = head ? big_endian(head + 4, 4) : 0;
        const unsigned char *body = head ? take(reader, size) : NULL;
        if (!body || memcmp(head, "link", 4) == 0)
            return false;
        /* The root comes first: an empty name, and a count that is -1 once it is invalid. */
        if (memcmp(head, "TREE", 4) == 0)
            index->matches_a_tree = size > 1 && body[1] != '-';
    }
    return true;
}

bool git_index_parse(struct git_index *index, const void *bytes, size_t length,
                     bool (*is_wanted)(const void *context, const char *path), const void *context)
{
    /* The file does not say whether it uses SHA-1 or SHA-256, but only one of them adds up. */
    static const size_t id_sizes[] = {20, 32};
    const unsigned char *head = bytes;
    if (length < 12 || memcmp(head, "DIRC", 4) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(id_sizes); i++) {
        struct reader reader = {head + 12, head + length, big_endian(head + 4, 4), id_sizes[i], "",
                                0};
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
