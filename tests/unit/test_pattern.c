#include "launcher/resolve/resolve.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

static void names(void **state)
{
    (void)state;
    static const struct {
        const char *pattern, *match, *miss;
    } cases[] = {
        {"*.key", ".a.key", "a.keys"},
        {"a*b*c", "abxbc", "acb"},
        {"a?c", "a\u00e9c", "ac"},
        {"*??", "\u00e9\u20ac", "\u20ac"},
        {"[\u00e0-\u00ff]", "\u00e9", "\u20ac"},
        {"[!a-c]", "d", "b"},
        {"[^a]", "\xff", "a"},
        {"[]-]", "-", "a"},
        {"[[]", "[", "]"},
        {"[[:digit:]x]", "7", "d"},
        {"\\*\\\\", "*\\", "a\\"},
        {"[a", "[a", "a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (!pattern_matches(cases[i].pattern, cases[i].match) ||
            pattern_matches(cases[i].pattern, cases[i].miss))
            fail_msg("%s", cases[i].pattern);
}

static void paths(void **state)
{
    (void)state;
    struct arena arena = {0};
    const char **parts = pattern_split(&arena, "a/./**/**//b*/c/**");
    assert_int_equal(pattern_reach(parts, "a/b/c", LIKE_EXACTLY), GLOB_COVERS);
    assert_int_equal(pattern_reach(parts, "a/b1/x/b2/c/beneath", LIKE_EXACTLY), GLOB_COVERS);
    assert_int_equal(pattern_reach(parts, "a/b", LIKE_EXACTLY), GLOB_LEADS_THROUGH);
    assert_int_equal(pattern_reach(parts, "a/x", LIKE_EXACTLY), GLOB_MAY_MATCH_BENEATH);
    assert_int_equal(pattern_reach(parts, "x/a/b/c", LIKE_EXACTLY), GLOB_MISSES);
    assert_string_equal(pattern_literal(&arena, "a\\*"), "a*");
    assert_null(pattern_literal(&arena, "a*"));
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names),
        cmocka_unit_test(paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
