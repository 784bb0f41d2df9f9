/* Request rules as text and as decisions, and what the scrubber holds back. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "netbridge/tls/tls.h"

/* cmocka.h needs the headers above, and has a macro with the name of base.h's fail. */
#include <cmocka.h>

static bool matches(const char *text, bool is_deny, const char *line)
{
    struct arena arena = {0};
    struct error error;
    struct request_rule rule = {0};
    struct request_summary summary = {0};
    struct inspection rules = {0};
    assert_int_equal(request_rule_parse(&rule, text, &arena, &error), 0);
    *(is_deny ? &rules.denied : &rules.allowed) = (request_rules){&rule, 1, 1};
    (void)snprintf(summary.line, sizeof summary.line, "%s", line);
    bool is_match = request_decide(&rules, &(struct host){.name = "a.test"}, 443, &summary).rule;
    arena_free(&arena);
    return is_match;
}

static void a_deny_rule_covers_more_spellings_than_an_allow_rule(void **state)
{
    static const struct {
        const char *rule, *line;
        bool allows, denies;
    } cases[] = {
        {"a.test", "PUT /any/thing", true, true},
        {"a.test/", "GET /", true, true},
        {"a.test/", "GET /a", false, false},
        {"a.test:80/**", "GET /", false, false},
        {"*.test/a/**", "GET /a", true, true},
        {"*.a.test/**", "GET /", false, false},
        {"a.test/a/**", "GET /ab", false, false},
        {"a.test/a/*", "GET /a/b/c", false, false},
        {"a.test/**/b/*.git", "GET /b/x/b/y.git.git", true, true},
        {"a.test/caf%C3%A9", "GET /%63af\xc3\xa9", true, true},
        {"get|head a.test", "HEAD /", true, true},
        {"GET a.test", "GETS /", false, false},
        {"GET a.test", "get /", false, true},
        {"!GET|HEAD a.test", "GET /", false, false},
        {"!GET|HEAD a.test", "get /", false, true},
        {"!GET|HEAD a.test", "PUT /", true, true},
        {"a.test/admin", "GET /Admin", false, true},
        {"a.test/admin", "GET /admin/", false, true},
        {"a.test/admin/", "GET /admin", false, true},
        {"a.test/admin/x", "GET /admin;a=b/x.", false, true},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (matches(cases[i].rule, false, cases[i].line) != cases[i].allows ||
            matches(cases[i].rule, true, cases[i].line) != cases[i].denies)
            fail_msg("%s and %s", cases[i].rule, cases[i].line);
}

static void ambiguous_paths_match_nothing(void **state)
{
    static const char *const lines[] = {"GET /a/..",  "GET /./a",   "GET /%2e%2E/", "GET //a",
                                        "GET /a%2Fb", "GET /a\\b",  "GET /a%5c",    "GET /%00",
                                        "GET /%252f", "GET /..;/a", "GET /%c0%af",  "GET /%",
                                        "GET /%4g",   "OPTIONS *"};
    (void)state;
    assert_true(matches("a.test", false, "GET /.a/b../100%25/"));
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        if (matches("a.test", false, lines[i]))
            fail_msg("%s", lines[i]);
}

static void a_mistyped_rule_names_its_mistake(void **state)
{
    static const char *const cases[][2] = {{"GET", "expected methods"},
                                           {"GET POST a.test/", "expected methods"},
                                           {"a.test/a b.test/b", "put a comma"},
                                           {"https://a.test/", "leave out the scheme"},
                                           {"a.test/a?b=c", "query"},
                                           {"a.test/**.json", "whole segments"},
                                           {"a.test/{a}", "wildcards"},
                                           {"a.test/a/../b", "dot segment"},
                                           {"/a/**", "expected name"},
                                           {"", "expected methods"}};
    struct arena arena = {0};
    struct error error;
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (request_rule_parse(&(struct request_rule){0}, cases[i][0], &arena, &error) == 0 ||
            !strstr(error.text, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], error.text);
    arena_free(&arena);
}

static size_t passed_at_once(const char *piece)
{
    struct scrubber scrubber = {0};
    struct text out = {0};
    scrubber_add(&scrubber, &(struct secret){"nsboxaaaabbbbccc", "token_0123456789"});
    scrub(&scrubber, (struct span){piece, strlen(piece)}, false, &out);
    size_t length = out.length;
    text_free(&out);
    scrubber_free(&scrubber);
    return length;
}

static void what_is_held_back_does_not_confirm_a_guess(void **state)
{
    (void)state;
    assert_int_equal(passed_at_once("is token_01"), passed_at_once("is xoken_99"));
    assert_int_equal(passed_at_once("data: token_01\n\n"), 16);
}

/* Sends the token beside the text, and gives what the command sees of an echo of that field. */
static void see_echo(struct text *seen, const char *token, struct span text, int way)
{
    struct secret secrets[] = {{"abcdefgh", "robot123"}, {"nsboxaaaabbbbccc", token}};
    struct scrubber scrubber = {0};
    struct text value = {0}, head = {0}, sent = {0};
    bool is_first = way & 1, is_basic = way & 2;
    text_add(&value, is_first ? secrets[1].placeholder : "");
    text_add_bytes(&value, text.bytes, text.length);
    text_add(&value, is_first ? "" : secrets[1].placeholder);
    text_printf(&head, "GET / HTTP/1.1\r\nAuthorization: %s", is_basic ? "Basic " : value.bytes);
    text_add_base64(&head, (struct span){value.bytes, is_basic ? value.length : 0});
    text_add(&head, "\r\n\r\n");
    scrubber_add(&scrubber, &secrets[0]);
    scrubber_add(&scrubber, &secrets[1]);
    swap_head(&sent, (struct span){head.bytes, head.length}, &(secret_array){secrets, 2, 2},
              &scrubber);
    scrub(&scrubber, (struct span){sent.bytes, sent.length}, true, seen);
    assert_true(strcmp(text.bytes, ":") != 0 || strcmp(sent.bytes, seen->bytes) != 0);
    text_free(&value);
    text_free(&head);
    text_free(&sent);
    scrubber_free(&scrubber);
}

/* The command knows the secret "robot123". The texts are parts of it, as it is and in base64. */
static void a_known_secret_cannot_test_a_guess_at_another(void **state)
{
    static const char *const texts[] = {
        ":",         "robot12",   "obot123",   "robot123:", "cm9ib3QxMj",
        "cm9ib3QxM", "m9ib3QxMj", "JvYm90MTI", "b2JvdDEyM", "\xae\x86\xe8\xb7\x5d"};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(texts) * 4; i++) {
        struct span text = {texts[i / 4], strlen(texts[i / 4])};
        struct text first = {0};
        see_echo(&first, "_oken_012345678_", text, (int)(i % 4));
        for (const char *edge = "3rMcjy9w"; *edge; edge++) {
            struct text token = {0}, seen = {0};
            text_printf(&token, "%coken_012345678%c", *edge, *edge);
            see_echo(&seen, token.bytes, text, (int)(i % 4));
            assert_string_equal(seen.bytes, first.bytes);
            text_free(&token);
            text_free(&seen);
        }
        text_free(&first);
    }
}

static size_t longest_after_basic(const char *token)
{
    struct secret secret = {"nsboxaaaabbbbccc", token};
    struct scrubber scrubber = {0};
    struct text head = {0}, sent = {0};
    text_add(&head, "GET / HTTP/1.1\r\nAuthorization: Basic ");
    text_add_base64(&head, (struct span){"nsboxaaaabbbbccc:nsboxaaaabbbbccc", 33});
    text_add(&head, "\r\n\r\n");
    scrubber_add(&scrubber, &secret);
    swap_head(&sent, (struct span){head.bytes, head.length}, &(secret_array){&secret, 1, 1},
              &scrubber);
    size_t longest = scrubber.longest;
    text_free(&head);
    text_free(&sent);
    scrubber_free(&scrubber);
    return longest;
}

/* It shows in what is held back, and in an echo of the Range field. */
static void the_margin_does_not_compare_a_secret_with_its_placeholder(void **state)
{
    (void)state;
    assert_int_equal(longest_after_basic("token_012345678c"),
                     longest_after_basic("token_0123456789"));
}

/* The search goes in steps that grow with the secret's length. */
static void an_echo_is_found_at_every_offset(void **state)
{
    static const char value[] = "Zq7_hidden_0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZ",
                      placeholder[] = "nsboxaaaabbbbccccddddeeeeffffgggghhhhiiiijjjjkkk";
    (void)state;
    for (size_t start = 0; start + 1 < sizeof value; start++) {
        struct scrubber scrubber = {0};
        scrubber_add(&scrubber, &(struct secret){placeholder + start, value + start});
        for (int offset = 0; offset < 20; offset++) {
            struct text echo = {0}, out = {0};
            text_printf(&echo, "%*s%s", offset, "", value + start);
            scrub(&scrubber, (struct span){echo.bytes, echo.length}, true, &out);
            assert_string_equal(out.bytes + offset, placeholder + start);
            text_free(&echo);
            text_free(&out);
        }
        scrubber_free(&scrubber);
    }
}

static void add_base64_around(struct text *digits, int offset, char neighbour, const char *middle)
{
    struct text plain = {0};
    text_printf(&plain, "%.*s%c%s%c", offset, "..", neighbour, middle, neighbour);
    text_add_base64(digits, (struct span){plain.bytes, plain.length});
    text_free(&plain);
}

static void base64_shows_no_bit_of_a_secret(void **state)
{
    const struct secret secret = {"nsboxaaaabbbbccc", "Token_012345678Z"};
    struct scrubber scrubber = {0};
    (void)state;
    scrubber_add(&scrubber, &secret);
    for (int i = 0; i < 3 * UINT8_MAX; i++) {
        struct text echo = {0}, expected = {0}, out = {0};
        add_base64_around(&echo, i % 3, (char)(1 + i / 3), secret.value);
        add_base64_around(&expected, i % 3, (char)(1 + i / 3), secret.placeholder);
        for (size_t at = 0; at < echo.length; at++)
            scrub(&scrubber, (struct span){echo.bytes + at, 1}, at + 1 == echo.length, &out);
        assert_string_equal(out.bytes, expected.bytes);
        text_free(&echo);
        text_free(&expected);
        text_free(&out);
    }
    scrubber_free(&scrubber);
}

static bool is_swapped_after(const char *prefix)
{
    struct secret secret = {"abcdefgh", "4a012345"};
    struct scrubber scrubber = {0};
    struct text head = {0}, sent = {0};
    text_printf(&head, "GET / HTTP/1.1\r\nX: %s%s\r\n\r\n", prefix, secret.placeholder);
    swap_head(&sent, (struct span){head.bytes, head.length}, &(secret_array){&secret, 1, 1},
              &scrubber);
    bool is_swapped = strstr(sent.bytes, secret.value);
    text_free(&head);
    text_free(&sent);
    scrubber_free(&scrubber);
    return is_swapped;
}

static void no_secret_is_put_inside_an_escape(void **state)
{
    static const char *const escapes[] = {"%",  "%4",   "%+",      "%u00",        "%25",
                                          "\\", "\\u{", "\\U0000", "%5Cu00",      "\\%7500",
                                          "&#", "&#x",  "%26%23x", "&#x000000000"};
    static const char *const others[] = {"", "Bearer ", "Bearer%20", "key", "a\\b:", "%22", "#a="};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        if (is_swapped_after(escapes[i]))
            fail_msg("%s", escapes[i]);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (!is_swapped_after(others[i]))
            fail_msg("%s", others[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_deny_rule_covers_more_spellings_than_an_allow_rule),
        cmocka_unit_test(ambiguous_paths_match_nothing),
        cmocka_unit_test(a_mistyped_rule_names_its_mistake),
        cmocka_unit_test(what_is_held_back_does_not_confirm_a_guess),
        cmocka_unit_test(a_known_secret_cannot_test_a_guess_at_another),
        cmocka_unit_test(the_margin_does_not_compare_a_secret_with_its_placeholder),
        cmocka_unit_test(an_echo_is_found_at_every_offset),
        cmocka_unit_test(base64_shows_no_bit_of_a_secret),
        cmocka_unit_test(no_secret_is_put_inside_an_escape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
