/* Collects each distinct refusal once, in a block that is safe to show to a person or a model. */
#include <string.h>

#include "launcher/report/internal.h"

enum { SEEN_SLOTS = 1 << 15, MAX_SEEN = SEEN_SLOTS / 2 };

/* Escaping "<" keeps a name from closing the block, and escaping "\" keeps it unambiguous. */
static void add_name(struct text *line, const char *name)
{
    text_add_escaped(line, name, "<\\");
}

/* The result is never 0, which marks a free slot. */
static uint64_t hash_of(const char *string)
{
    uint64_t hash = hash_string(0, string);
    return hash ? hash : 1;
}

/* Once the table is full, a line that is not in it is counted every time. */
static bool is_new(struct violations *violations, const char *line)
{
    if (!violations->seen)
        violations->seen = allocate(SEEN_SLOTS * sizeof *violations->seen);
    uint64_t hash = hash_of(line), slot = hash % SEEN_SLOTS;
    for (; violations->seen[slot]; slot = (slot + 1) % SEEN_SLOTS)
        if (violations->seen[slot] == hash)
            return false;
    if (violations->count < MAX_SEEN)
        violations->seen[slot] = hash;
    return true;
}

static void take_line(struct violations *violations, struct text *line)
{
    if (is_new(violations, line->bytes) && ++violations->count <= MAX_VIOLATION_LINES)
        text_printf(&violations->lines, "deny %s\n", line->bytes);
    text_free(line);
}

void violations_add_call(struct violations *violations, const char *call, const char *path)
{
    struct text line = {0};
    text_printf(&line, "%s ", call);
    add_name(&line, path);
    take_line(violations, &line);
}

void violations_add_network(struct violations *violations, const struct network_event *event)
{
    struct text line = {0};
    bool needs_brackets = event->host[0] != '[' && strchr(event->host, ':');
    text_add(&line, needs_brackets ? "network-outbound [" : "network-outbound ");
    add_name(&line, event->host);
    if (needs_brackets)
        text_add(&line, "]");
    if (event->port)
        text_printf(&line, ":%u", event->port);
    if (event->request) {
        text_add(&line, " ");
        add_name(&line, event->request);
    }
    text_add(&line, " (");
    add_name(&line, event->reason);
    text_add(&line, ")");
    take_line(violations, &line);
}

void violations_print(const struct violations *violations, struct text *text)
{
    if (!violations->count)
        return;
    text_printf(text, "<sandbox_violations>\n%s", violations->lines.bytes);
    if (violations->count > MAX_VIOLATION_LINES)
        text_printf(text, "and %llu more\n", violations->count - MAX_VIOLATION_LINES);
    if (violations->hints.length)
        text_add(text, violations->hints.bytes);
    text_add(text, "</sandbox_violations>\n");
}

void violations_free(struct violations *violations)
{
    text_free(&violations->lines);
    text_free(&violations->hints);
    free(violations->seen);
}
