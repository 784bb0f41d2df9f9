/* The parts of the reports that need no sandbox, at their limits. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/report/internal.h"

static void log_rule(void *log, enum network_verdict verdict, const struct host_pattern *pattern,
                     bool is_once)
{
    text_printf(log, "%s%c%s:%u ", is_once ? "once" : "", verdict == VERDICT_ALLOW ? '+' : '-',
                pattern->host.name, pattern->port);
}

static void log_complaint(void *log, const struct error *error)
{
    text_printf(log, "%.1s ", error->text + strlen("--control-fd: line "));
}

static void control_lines_split_at_every_offset(void **state)
{
    (void)state;
    struct text stream = {0};
    text_add(&stream,
             "allow-once A.test\r\n\n deny\tb.test:22 \nallow\nallow a b\npermit a.test\n");
    text_printf(&stream, "%-*s\n", MAX_CONTROL_LINE, "allow c.test");
    text_printf(&stream, "%-*sallow d.test\n", MAX_CONTROL_LINE, "");
    text_printf(&stream, "allow e.test%c.f\nallow unfinished.test", '\0');
    for (size_t cut = 0; cut <= stream.length; cut++) {
        struct text log = {0};
        struct control_parser parser = {log_rule, .on_error = log_complaint, .context = &log};
        control_parse(&parser, stream.bytes, cut);
        control_parse(&parser, stream.bytes + cut, stream.length - cut);
        assert_string_equal(log.bytes, "once+a.test:0 -b.test:22 4 5 6 +c.test:0 8 9 ");
        text_free(&log);
    }
    text_free(&stream);
}

static void violations_are_counted_past_their_table(void **state)
{
    (void)state;
    struct violations violations = {0};
    struct text block = {0};
    for (int i = 0; i < 100000; i++) {
        char path[16];
        assert_true(snprintf(path, sizeof path, "/%d", i) > 0);
        violations_add_call(&violations, "openat", path);
        violations_add_call(&violations, "openat", "/0");
    }
    violations_print(&violations, &block);
    assert_non_null(strstr(block.bytes, "deny openat /99\nand 99900 more\n</sandbox_violations>"));
    text_free(&block);
    violations_free(&violations);
}

static void deny(struct suggestions *suggestions, const char *host, uint16_t port, bool curable)
{
    suggest_for_host(suggestions,
                     &(struct network_event){VERDICT_DENY, host, port, "", curable, NULL});
}

static void hosts_are_suggested_with_the_fewest_ports(void **state)
{
    (void)state;
    struct suggestions suggestions = {0};
    struct text text = {0};
    deny(&suggestions, "a.test", 0, true);
    deny(&suggestions, "a.test", 443, true);
    deny(&suggestions, "a.test", 80, true);
    deny(&suggestions, "a.test", 80, true);
    deny(&suggestions, "a.test", 0, true);
    deny(&suggestions, "b.test", 0, true);
    deny(&suggestions, "2001:db8::1", 22, true);
    deny(&suggestions, "denied.test", 80, false);
    deny(&suggestions, "*", 80, true);
    deny(&suggestions, "a.test, *", 80, true);
    suggestions_close(&suggestions);
    suggestions_print(&suggestions, &text);
    assert_string_equal(text.bytes,
                        "\n[network]\n"
                        "allowed_domains = a.test:443\n"
                        "allowed_domains = a.test:80\n"
                        "allowed_domains = b.test\n"
                        "allowed_domains = [2001:db8::1]:22\n"
                        "\n# For some refusals no line is offered; --violations lists them.\n");

    for (int port = 1; port <= MAX_SUGGESTIONS; port++)
        deny(&suggestions, "c.test", (uint16_t)port, true);
    suggestions_print(&suggestions, &text);
    assert_int_equal(suggestions.hosts.count, MAX_SUGGESTIONS);
    assert_non_null(strstr(text.bytes, "# Only the first 1000 lines"));
    text_free(&text);
    suggestions_free(&suggestions);
}

static void an_ask_gets_through_where_other_events_are_dropped(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    struct events events = {.fd = ends[1]};
    struct text line = {0}, received = {0};
    text_printf(&line, "{%5000s}\n", "");
    while (events.dropped < 3)
        events_send(&events, &line, ROOM_ORDINARY);
    events_send(&events, &(struct text){"ask\n", 4, 0}, ROOM_ASK);
    events_close(&events);
    close_fd(&ends[1]);

    assert_int_equal(read_all(ends[0], &received, 1 << 20), 0);
    const char *at = received.bytes;
    while (starts_with(at, line.bytes))
        at += line.length;
    assert_string_equal(at, "{\"event\":\"dropped\",\"count\":3}\nask\n");
    close_fd(&ends[0]);
    text_free(&line);
    text_free(&received);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(control_lines_split_at_every_offset),
        cmocka_unit_test(violations_are_counted_past_their_table),
        cmocka_unit_test(hosts_are_suggested_with_the_fewest_ports),
        cmocka_unit_test(an_ask_gets_through_where_other_events_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
