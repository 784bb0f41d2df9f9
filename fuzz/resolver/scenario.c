#include "fuzz/resolver/scenario.h"

#include <ctype.h>
#include <string.h>

static const struct {
    const char *word, *flag;
} kinds[LINE_KINDS] = {
    [LINE_DIRECTORY] = {"directory", NULL},
    [LINE_FOREIGN] = {"foreign", NULL},
    [LINE_MOUNT] = {"mount", NULL},
    [LINE_FILE] = {"file", NULL},
    [LINE_LINK] = {"link", NULL},
    [LINE_PLACEHOLDER] = {"placeholder", NULL},
    [LINE_SOCKET] = {"socket", NULL},
    [LINE_DEVICE] = {"device", NULL},
    [LINE_BROKEN] = {"broken", NULL},
    [LINE_CWD] = {"cwd", NULL},
    [LINE_HOME] = {"home", NULL},
    [LINE_BINARY] = {"binary", NULL},
    [LINE_CONF] = {"conf", NULL},
    [LINE_UID] = {"uid", NULL},
    [LINE_ENV] = {"env", NULL},
    [LINE_ALLOW_WRITE] = {"allow_write", "--allow-write="},
    [LINE_ALLOW_READ] = {"allow_read", "--allow-read="},
    [LINE_DENY_WRITE] = {"deny_write", "--deny-write="},
    [LINE_DENY_READ] = {"deny_read", "--deny-read="},
    [LINE_TMPFS] = {"tmpfs", "--tmpfs="},
    [LINE_UNPROTECT] = {"unprotect", "--unprotect="},
    [LINE_DEPTH] = {"depth", "--mandatory-deny-search-depth="},
    [LINE_FLAG] = {"flag", ""},
};

/* Undoes \xNN in place. */
static const char *unescape(char *word)
{
    char *to = word;
    for (const char *from = word; *from; to++) {
        bool is_escape = starts_with(from, "\\x") && isxdigit((unsigned char)from[2]) &&
                         isxdigit((unsigned char)from[3]);
        *to = (char)(is_escape ? strtol((char[]){from[2], from[3], '\0'}, NULL, 16) : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return word;
}

static void parse_line(struct scenario *scenario, char *rest)
{
    const char *word = strsep(&rest, " ");
    char *subject = strsep(&rest, " ");
    for (enum line_kind kind = 0; subject && *subject && kind < LINE_KINDS; kind++)
        if (strcmp(word, kinds[kind].word) == 0)
            ARRAY_PUSH(&scenario->lines,
                       (struct line){kind, unescape(subject), rest ? unescape(rest) : ""});
}

void scenario_parse(struct scenario *scenario, const char *bytes, size_t length)
{
    char *rest = arena_copy_part(&scenario->arena, length ? bytes : "", length);
    while (rest)
        parse_line(scenario, strsep(&rest, "\n"));
}

void scenario_print(struct text *text, const struct scenario *scenario)
{
    text_add(text, "");
    FOR_EACH (line, &scenario->lines) {
        text_add(text, kinds[line->kind].word);
        text_add(text, " ");
        text_add_escaped(text, line->subject, " \\");
        text_add(text, *line->detail ? " " : "");
        text_add_escaped(text, line->detail, "\\");
        text_add(text, "\n");
    }
}

void scenario_free(struct scenario *scenario)
{
    ARRAY_FREE(&scenario->lines);
    arena_free(&scenario->arena);
}

void scenario_remove(struct scenario *scenario, size_t index)
{
    struct line *line = &scenario->lines.items[index];
    memmove(line, line + 1, (--scenario->lines.count - index) * sizeof *line);
}

const char *scenario_value(const struct scenario *scenario, enum line_kind kind,
                           const char *otherwise)
{
    FOR_EACH (line, &scenario->lines)
        if (line->kind == kind)
            otherwise = line->subject;
    return otherwise;
}

char *line_flag(struct arena *arena, const struct line *line)
{
    const char *flag = kinds[line->kind].flag;
    return flag ? arena_printf(arena, "%s%s", flag, line->subject) : NULL;
}
