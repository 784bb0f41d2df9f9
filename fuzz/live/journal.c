#include <string.h>

#include "fuzz/live/live.h"

#define WRITE_EVENT "{\"event\":\"deny\",\"kind\":\"write\","

static void add_event(struct text *journal, const char *call, const char *path)
{
    text_printf(journal, "\t" WRITE_EVENT "\"syscall\":\"%s\",\"path\":", call);
    text_add_json(journal, path);
}

void journal_add(struct text *journal, char kind, const char *call, const char *path,
                 const char *second_path)
{
    text_add_bytes(journal, &kind, 1);
    add_event(journal, call, path);
    if (second_path)
        add_event(journal, call, second_path);
    text_add(journal, "\n");
}

static bool has_part(const char *text, const char *part, size_t length)
{
    return memmem(text, strlen(text), part, length) != NULL;
}

static bool is_reported(const char *line, const char *events)
{
    for (const char *event = line + 1; *event++ == '\t'; event += strcspn(event, "\t\n"))
        if (has_part(events, event, strcspn(event, "\t\n")))
            return true;
    return false;
}

/* Up to the quote that closes the path. */
static size_t event_length(const char *event)
{
    static const char key[] = "\"path\":\"";
    const char *end = strstr(event, key) + strlen(key);
    while (*end != '"')
        end += *end == '\\' ? 2 : 1;
    return (size_t)(end + 1 - event);
}

int journal_check(const char *journal, const char *events, struct error *error)
{
    for (const char *line = journal; *line; line = strchr(line, '\n') + 1)
        if (*line == JOURNAL_REFUSED && !is_reported(line, events))
            return fail(error, "refused, but not reported: %.*s}", (int)strcspn(line + 2, "\t\n"),
                        line + 2);
    for (const char *event = events; (event = strstr(event, WRITE_EVENT)); event++)
        if (!has_part(journal, event, event_length(event)))
            return fail(error, "reported, but not refused: %.*s}", (int)event_length(event), event);
    return 0;
}
