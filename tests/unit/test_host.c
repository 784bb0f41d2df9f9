#include "conf/conf.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/base.h"

static void spellings_become_canonical(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"Example.COM.", "example.com"},  {"_a-1.0x.b", "_a-1.0x.b"},
        {"127.1", "127.0.0.1"},           {"0X7f000001", "127.0.0.1"},
        {"2130706433", "127.0.0.1"},      {"0177.0.0.01.", "127.0.0.1"},
        {"[0:0::0001]", "::1"},           {"FE80::A", "fe80::a"},
        {"[::ffff:7f00:1]", "127.0.0.1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host host;
        assert_true(host_parse(&host, cases[i][0], strlen(cases[i][0])));
        assert_string_equal(host.name, cases[i][1]);
        assert_int_equal(host.is_address, i >= 2);
    }
}

static void malformed_hosts_are_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "",
        ".",
        "a..",
        "a..b",
        ".a",
        "a b",
        "a\n",
        "a/b",
        "a@b",
        "%61",
        "*",
        "caf\u00e9",
        "a.1",
        "1.2.3.4.5",
        "256.0.0.1",
        "08.1",
        "0x",
        "4294967296",
        "18446744073709551617",
        "[",
        "[]",
        "[::1",
        "[1.2.3.4]",
        "fe80::1%lo",
        "a:80",
    };
    struct host host;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_false(host_parse(&host, cases[i], strlen(cases[i])));
    assert_false(host_parse(&host, "evil.com\0.a.com", 15));
    assert_false(host_parse(&host, "::1\0x", 5));
}

static void names_and_labels_have_a_longest_length(void **state)
{
    (void)state;
    struct host host;
    char name[254];
    memset(name, 'a', sizeof name);
    assert_true(host_parse(&host, name, 63));
    assert_false(host_parse(&host, name, 64));
    name[63] = name[127] = name[191] = '.';
    assert_true(host_parse(&host, name, 253));
    assert_false(host_parse(&host, name, 254));
    name[253] = '.';
    assert_true(host_parse(&host, name, 254));
}

static void ports(void **state)
{
    (void)state;
    static const char *const bad[] = {"a:",    "a:0", "a:65536", "a:+1",
                                      "a:1:2", ":1",  "::1",     "[::1]1"};
    struct host host;
    uint16_t port;
    assert_true(host_parse_with_port(&host, &port, "[::1]:65535", 11));
    assert_int_equal(port, 65535);
    assert_true(host_parse_with_port(&host, &port, "a", 1));
    assert_int_equal(port, 0);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(host_parse_with_port(&host, &port, bad[i], strlen(bad[i])));
}

static void bad_patterns_are_explained(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"https://a.com", "URL"},  {"a.com/8", "path"},      {"10.0.0.0/33", "0 to 32"},
        {"10.0.0.0/8:0", "port"},  {"65", "bare number"},    {"a b", "comma"},
        {"::1", "brackets"},       {".a.com", "wildcards"},  {"a.*.com", "wildcards"},
        {"10.0.*", "wildcards"},   {"*a.com", "wildcards"},  {"b\u00fccher.de", "xn--"},
        {"443", "0.0.1.187"},      {"010.0.0.1", "8.0.0.1"}, {"1.2.3.00", "plain decimal"},
        {"*.1.2.3.4", "expected"}, {"*.", "expected"},       {"", "expected"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_pattern pattern;
        struct error error;
        assert_int_equal(host_pattern_parse(&pattern, cases[i][0], &error), -1);
        assert_non_null(strstr(error.text, cases[i][1]));
    }
}

static bool holds(const char *written, const char *address)
{
    struct address_range range;
    struct host host;
    struct error error;
    assert_int_equal(address_range_parse(&range, written, &error), 0);
    assert_true(host_parse(&host, address, strlen(address)));
    return address_in_range(&host.address, &range);
}

static void ranges(void **state)
{
    (void)state;
    static const char *const bad[] = {"a", "10/8", "10.0.0.0/33", "::/129", "10.0.0.0/", "/8"};
    assert_true(holds("172.16.9.9/12", "172.31.255.255"));
    assert_false(holds("172.16.0.0/12", "172.32.0.0"));
    assert_true(holds("0.0.0.0/0", "::ffff:1.2.3.4"));
    assert_false(holds("0.0.0.0/0", "::1"));
    assert_true(holds("[fc00::]/7", "fdff::1"));
    assert_false(holds("::1", "::2"));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct address_range range;
        struct error error;
        assert_int_equal(address_range_parse(&range, bad[i], &error), -1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_become_canonical),
        cmocka_unit_test(malformed_hosts_are_refused),
        cmocka_unit_test(names_and_labels_have_a_longest_length),
        cmocka_unit_test(ports),
        cmocka_unit_test(bad_patterns_are_explained),
        cmocka_unit_test(ranges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
