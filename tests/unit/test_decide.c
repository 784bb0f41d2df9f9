/* The domain lists, the address check and no_proxy. Nothing here touches a network. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <string.h>

#include "netbridge/internal.h"

struct fixture {
    struct arena arena;
    struct network_plan plan;
    struct rules rules;
};

static struct host host_of(const char *text)
{
    struct host host;
    assert_true(host_parse(&host, text, strlen(text)));
    return host;
}

static void add_rules(struct fixture *fixture, domain_rules *rules, const char *words)
{
    struct error error;
    char *rest = arena_copy(&fixture->arena, words);
    for (const char *word; (word = strtok_r(rest, " ", &rest));) {
        struct domain_rule rule = {.origin = word};
        assert_int_equal(host_pattern_parse(&rule.pattern, word, &error), 0);
        ARRAY_PUSH(rules, rule);
    }
}

static void open_fixture(struct fixture *fixture, const char *allowed, const char *denied)
{
    *fixture = (struct fixture){0};
    add_rules(fixture, &fixture->plan.allowed, allowed);
    add_rules(fixture, &fixture->plan.denied, denied);
    rules_open(&fixture->rules, &fixture->plan);
}

static void close_fixture(struct fixture *fixture)
{
    rules_close(&fixture->rules);
    ARRAY_FREE(&fixture->plan.allowed);
    ARRAY_FREE(&fixture->plan.denied);
    ARRAY_FREE(&fixture->plan.denied_addresses);
    arena_free(&fixture->arena);
}

static void deny_wins_and_the_narrowest_rule_is_named(void **state)
{
    (void)state;
    static const struct {
        const char *host;
        uint16_t port;
        enum network_verdict verdict;
        const char *rule;
    } cases[] = {
        {"a.com", 80, VERDICT_ALLOW, "a.com"},
        {"A.COM.", 80, VERDICT_ALLOW, "a.com"},
        {"a.com", 22, VERDICT_DENY, "a.com:22"},
        {"x.a.com", 80, VERDICT_DENY, "none"},
        {"x.y.b.com", 443, VERDICT_ALLOW, "*.b.com:443"},
        {"x.b.com", 80, VERDICT_DENY, "none"},
        {"b.com", 443, VERDICT_DENY, "none"},
        {"xb.com", 443, VERDICT_DENY, "none"},
        {"x.secret.b.com", 443, VERDICT_DENY, "*.secret.b.com"},
        {"other.org", 8080, VERDICT_ALLOW, "*:8080"},
        {"a.com", 8080, VERDICT_ALLOW, "a.com"},
        {"0xa000001", 80, VERDICT_ALLOW, "10.0.0.1"},
        {"[::ffff:10.0.0.2]", 8080, VERDICT_DENY, "10.0.0.2"},
    };
    struct fixture fixture;
    open_fixture(&fixture, "a.com *.b.com:443 *:8080 10.0.0.1", "a.com:22 *.secret.b.com 10.0.0.2");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host host = host_of(cases[i].host);
        struct decision decision = rules_decide(&fixture.rules, &host, cases[i].port);
        assert_string_equal(decision.rule ? decision.rule->origin : "none", cases[i].rule);
        assert_int_equal(decision.verdict, cases[i].verdict);
    }
    close_fixture(&fixture);
}

static void ranges_cover_addresses_and_no_names(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"10.200.0.1", "10.0.0.0/8"},
        {"10.1.2.3", "10.1.0.0/17"},
        {"10.1.128.0", "10.0.0.0/8"},
        {"10.9.9.9", "10.9.9.9/32"},
        {"11.0.0.0", "none"},
        {"192.168.0.1", "none"},
        {"172.31.0.1", "172.20.0.1/12:80"},
        {"fd00::1", "[fc00::]/7:80"},
        {"2001:db8::1", "::/0"},
        {"a.com", "none"},
    };
    struct fixture fixture;
    open_fixture(&fixture, "10.0.0.0/8 192.168.0.0/16:81 172.20.0.1/12:80 [fc00::]/7:80 ::/0",
                 "10.1.0.0/17 10.9.9.9/32");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host host = host_of(cases[i][0]);
        struct decision decision = rules_decide(&fixture.rules, &host, 80);
        assert_string_equal(decision.rule ? decision.rule->origin : "none", cases[i][1]);
    }
    close_fixture(&fixture);
}

static void a_host_is_allowed_if_any_port_is(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, "a.com:8443 *.b.com", "x.b.com y.b.com:22");
    assert_true(netbridge_allows_host(&fixture.plan, "A.com", 0));
    assert_false(netbridge_allows_host(&fixture.plan, "a.com", 443));
    assert_true(netbridge_allows_host(&fixture.plan, "y.b.com", 0));
    assert_false(netbridge_allows_host(&fixture.plan, "y.b.com", 22));
    assert_false(netbridge_allows_host(&fixture.plan, "x.b.com", 0));
    assert_false(netbridge_allows_host(&fixture.plan, "-x y.b.com", 0));
    close_fixture(&fixture);
}

static void ten_thousand_rules_are_all_found(void **state)
{
    (void)state;
    struct fixture fixture;
    struct text words = {0};
    for (int i = 0; i < 10000; i++)
        text_printf(&words, "host%d.test:%d ", i, 1 + i % 7);
    open_fixture(&fixture, words.bytes, "");
    FOR_EACH (rule, &fixture.plan.allowed) {
        const struct host_pattern *pattern = &rule->pattern;
        assert_ptr_equal(rules_decide(&fixture.rules, &pattern->host, pattern->port).rule, rule);
        assert_null(rules_decide(&fixture.rules, &pattern->host, 8).rule);
    }
    text_free(&words);
    close_fixture(&fixture);
}

static bool is_own(int routing, const struct address *address)
{
    (void)routing;
    struct host own = host_of("192.0.2.1");
    return memcmp(address, &own.address, sizeof *address) == 0;
}

/* `why` is a word of the objection, or NULL if there is to be none. */
static void check_guard(const struct fixture *fixture, const char *name, const char *addresses,
                        uint16_t port, const char *why)
{
    struct address_guard guard = {&fixture->rules, is_own, -1};
    struct host host = host_of(name);
    char *words = strdup(addresses);
    char *rest = words;
    for (const char *word; (word = strtok_r(rest, " ", &rest));) {
        struct host found = host_of(word);
        const char *objection = guard_objection(&guard, &host, &found.address, port);
        bool is_right = why ? objection && strstr(objection, why) : !objection;
        assert_string_equal(is_right ? "" : word, "");
    }
    free(words);
}

static void special_addresses_are_dropped_in_every_wrapping(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"127.0.0.1 127.255.0.3 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::5", "loopback"},
        {"::127.0.0.1 ::ffff:0:7f00:1 64:ff9b:1::7f00:1", "loopback"},
        {"0.0.0.0 0.1.2.3 :: 64:ff9b::", "unspecified"},
        {"169.254.169.254 fe80::1 febf::1 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::", "link-local"},
        {"224.0.0.1 239.255.255.250 ff02::1", "multicast"},
        {"255.255.255.255", "broadcast"},
        {"100.100.100.200 168.63.129.16 192.0.0.192 64:ff9b::168.63.129.16", "metadata"},
        {"fd00:ec2::254 fd00:ec2:ffff::1 fd20:ce::254 fd00:c1::a9fe:a9fe fd00:42::42", "metadata"},
        {"192.0.2.1 2002:c000:201::1", "own"},
        {"203.0.113.9 64:ff9b::203.0.113.9 172.16.3.4 2002:ac10:304::", "denied"},
        {"10.0.0.1 192.168.1.1 fd00::1 100.100.100.201 2001:db8::1 64:ff9b::10.0.0.1", NULL},
    };
    struct fixture fixture;
    struct address_range range;
    struct error error;
    open_fixture(&fixture, "*", "203.0.113.9");
    assert_int_equal(address_range_parse(&range, "172.16.0.0/12", &error), 0);
    ARRAY_PUSH(&fixture.plan.denied_addresses, range);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_guard(&fixture, "a.test", cases[i][0], 80, cases[i][1]);
    close_fixture(&fixture);
}

static void only_an_address_that_is_named_is_exempt(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, "* 127.0.0.1:81 192.0.2.1 localhost:82 localhost", "192.0.2.1:22");
    check_guard(&fixture, "a.test", "127.0.0.1 192.0.2.1", 81, NULL);
    check_guard(&fixture, "a.test", "127.0.0.2 64:ff9b::127.0.0.1", 81, "loopback");
    check_guard(&fixture, "a.test", "192.0.2.1", 22, "denied");
    check_guard(&fixture, "localhost", "127.0.0.1 ::1", 82, NULL);
    check_guard(&fixture, "a.test", "127.0.0.1", 82, "loopback");
    check_guard(&fixture, "localhost", "127.0.0.1", 83, "loopback");
    close_fixture(&fixture);
}

static void a_range_denies_resolved_addresses_but_exempts_none(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, "0.0.0.0/0 169.254.0.0/16 10.1.2.3", "10.1.0.0/16");
    check_guard(&fixture, "a.test", "10.1.2.3 64:ff9b::10.1.0.1", 80, "denied");
    check_guard(&fixture, "a.test", "10.2.0.1", 80, NULL);
    check_guard(&fixture, "169.254.169.254", "169.254.169.254", 80, "link-local");
    check_guard(&fixture, "127.0.0.1", "127.0.0.1", 80, "loopback");
    close_fixture(&fixture);
}

static bool uses_parent(const char *no_proxy, const char *name, uint16_t port)
{
    struct network_plan plan = {.tunnel_parent.is_set = true, .no_proxy = no_proxy};
    struct host host = host_of(name);
    assert_null(parent_for(&plan, true, &host, port));
    return parent_for(&plan, false, &host, port);
}

static void no_proxy_and_loopback_skip_the_parent(void **state)
{
    (void)state;
    static const char list[] = "A.com, .b.com,*.c.com d.com:81,,10.0.0.0/8,::2,[::3]:80,<local>";
    static const char *const direct[] = {"a.com",     "x.a.com", "b.com", "x.c.com",  "10.1.2.3",
                                         "127.0.0.1", "::2",     "::3",   "localhost"};
    static const char *const proxied[] = {"xa.com", "com", "d.com", "11.0.0.1", "a.com.evil.org"};
    for (size_t i = 0; i < COUNT_OF(direct); i++)
        assert_false(uses_parent(list, direct[i], 80));
    for (size_t i = 0; i < COUNT_OF(proxied); i++)
        assert_true(uses_parent(list, proxied[i], 80));
    assert_false(uses_parent(list, "d.com", 81));
    assert_false(uses_parent("*", "d.com", 80));
    assert_true(uses_parent(NULL, "d.com", 80));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deny_wins_and_the_narrowest_rule_is_named),
        cmocka_unit_test(ranges_cover_addresses_and_no_names),
        cmocka_unit_test(a_host_is_allowed_if_any_port_is),
        cmocka_unit_test(a_range_denies_resolved_addresses_but_exempts_none),
        cmocka_unit_test(ten_thousand_rules_are_all_found),
        cmocka_unit_test(special_addresses_are_dropped_in_every_wrapping),
        cmocka_unit_test(only_an_address_that_is_named_is_exempt),
        cmocka_unit_test(no_proxy_and_loopback_skip_the_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
