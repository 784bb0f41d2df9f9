/* The control stream: each line does what it would do alone, however the stream is cut. */
#include <assert.h>
#include <string.h>

#include "fuzz/harness.h"
#include "launcher/report/internal.h"

static void log_rule(void *log, enum network_verdict verdict, const struct host_pattern *pattern,
                     bool is_once)
{
    assert(verdict == VERDICT_ALLOW || verdict == VERDICT_DENY);
    text_printf(log, "%d %d %d %s %u\n", verdict, is_once, pattern->kind,
                pattern->kind == PATTERN_ANY ? "" : pattern->host.name, pattern->port);
}

static void log_complaint(void *log, const struct error *error)
{
    assert(starts_with(error->text, "--control-fd: line "));
    text_add(log, "complaint\n");
}

static size_t split_words(const char *line, size_t length, struct text words[2])
{
    size_t count = 0;
    bool was_blank = true;
    for (size_t i = 0; i < length; i++) {
        bool is_blank = line[i] == ' ' || line[i] == '\t' || line[i] == '\r';
        count += was_blank && !is_blank;
        if (!is_blank && count <= 2)
            text_add_bytes(&words[count - 1], line + i, 1);
        was_blank = is_blank;
    }
    return count;
}

static void expect_line(struct text *log, const char *line, size_t length)
{
    struct text words[2] = {0};
    struct host_pattern pattern;
    struct error error;
    size_t count = split_words(line, length, words);
    bool is_text = length <= MAX_CONTROL_LINE && !memchr(line, '\0', length);
    bool is_pair =
        is_text && count == 2 && host_pattern_parse(&pattern, words[1].bytes, &error) == 0;
    bool is_once = is_pair && words[0].length > 5 &&
                   strcmp(words[0].bytes + words[0].length - 5, "-once") == 0;
    if (is_once)
        text_cut(&words[0], words[0].length - 5);
    if (is_pair && strcmp(words[0].bytes, "allow") == 0)
        log_rule(log, VERDICT_ALLOW, &pattern, is_once);
    else if (is_pair && strcmp(words[0].bytes, "deny") == 0)
        log_rule(log, VERDICT_DENY, &pattern, is_once);
    else if (count || !is_text)
        text_add(log, "complaint\n");
    text_free(&words[0]);
    text_free(&words[1]);
}

static void check_cut(const char *bytes, size_t size, size_t cut, const struct text *expected)
{
    struct text log = {0};
    struct control_parser parser = {log_rule, .on_error = log_complaint, .context = &log};
    text_add(&log, "");
    control_parse(&parser, bytes, cut);
    control_parse(&parser, bytes + cut, size - cut);
    assert(strcmp(log.bytes, expected->bytes) == 0);
    text_free(&log);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data, *line = bytes, *end;
    struct text expected = {0};
    text_add(&expected, "");
    for (; (end = memchr(line, '\n', (size_t)(bytes + size - line))); line = end + 1)
        expect_line(&expected, line, (size_t)(end - line));
    for (size_t cut = 0; cut <= size; cut += 1 + size / 64)
        check_cut(bytes, size, cut, &expected);
    text_free(&expected);
    return 0;
}
