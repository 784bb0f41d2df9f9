/* The JSON settings of srt and Claude Code, and the JSON reader beneath them. */
#include "tests/unit/policy_cases.h"

#include <string.h>

#include "conf/internal.h"

/* The cases are written with ` for each double quote. */
static const char *json(const char *text)
{
    static struct arena arena;
    char *copy = arena_copy(&arena, text);
    for (char *quote = copy; (quote = strchr(quote, '`'));)
        *quote = '"';
    return copy;
}

#define JSON(text, ...) CASE(json(text), __VA_ARGS__)
#define FILES(members, ...) JSON("{`filesystem`: {" members "}}", __VA_ARGS__)
#define HOSTS(members, ...) JSON("{`network`: {" members "}}", __VA_ARGS__)

static void only_strict_json_is_read(void **state)
{
    (void)state;
    CHECK_POLICIES(
        JSON("\ufeff\r\n {`allowPty`: [1, -0.5e+3, null, {}, [], `\\\"`]}\r\n", ""),
        FILES("`denyRead`: [`\\u0061\\/\\u00e9\\u65e5\\ud83d\\ude00`]", "hide @/a/é日😀"),
        JSON("{\n`allowPty`: true,\n}", "!p.ini:3: JSON allows no comma before }"),
        JSON("{\r\r// why\r}", "!p.ini:3: JSON has no comments"),
        JSON("{`git`: {},\r\n`git`: {}}", "!p.ini:2: \"git\" is already set on line 1"),
        JSON("{'git': {}}", "!only plain spaces and \" quotes"),
        JSON("{`allowPty`: 01}", "!expected a comma or }"),
        JSON("{`allowPty`: 1.}", "!expected a value"), JSON("{`allowPty`: [", "!the file ends"),
        CASE("{\n}\n```\n", "!p.ini:3: this looks like a Markdown code fence"),
        JSON("{} {}", "!expected the end of the file"), JSON("{`a\n`: 1}", "!is not closed"),
        JSON("{`a\\u0000`: 1}", "!\\u0000 is not"), JSON("{`\\ud83dx`: 1}", "!\\ud83d is not"),
        JSON("{`C:\\Users`: 1}", "!an unknown escape"), JSON("{`\xe9`: 1}", "!not UTF-8"),
        CASE(NETWORK, "!p.ini:1: expected a value", .flags = {"--settings=p.ini"}));
}

static void nesting_has_a_limit(void **state)
{
    (void)state;
    char text[10000] = "{\"allowPty\": ";
    memset(text + strlen(text), '[', sizeof text / 2);
    CHECK_POLICIES(CASE(text, "!nested at most 64 deep"));
}

static void paths(void **state)
{
    (void)state;
    CHECK_POLICIES(
        FILES("`denyRead`: [`~/.ssh`, `**/*.key`], `allowWrite`: [`app`, `two words`]",
              "write @/app; write @/two words; hide /home/me/.ssh; hide <@/**/*.key>"),
        FILES("`denyWrite`: [{`path`: `~/[a]*`, `literal`: true}]", "keep /home/me/[a]*"),
        FILES("`denyWrite`: [{`path`: `a`}]", "!denyWrite: expected a path, or"),
        FILES("`denyRead`: `a`", "!denyRead: expected a list"),
        FILES("`denyRead`: [\n`~/a, ~/b`]", "!p.ini:2: denyRead: \"~/a, ~/b\": no such path"),
        FILES("`denyRead`: [``]", "!the path is empty"),
        FILES("`allowGitConfig`: true", "unprotect .git/config or @/.git/config"),
        FILES("`allowGitConfig`: `false`", "!expected true or false"),
        FILES("`allowWrite`: [`/Users/me/x/`, `/private/*`, `absent/`, `C:\\\\x`, `app/*`]",
              "write <@/app/*>"),
        FILES("`denyRead`: [`%USERPROFILE%\\\\.ssh`, `/Users/me/.ssh`]", "hide /Users/me/.ssh"),
        FILES("`denyRead`: [`%HOME%/a`], `allowRead`: [`%HOME%/b`]",
              "hide @/%HOME%/a; hide /home/me/a"),
        FILES("`denyRead`: [`$env:HOME\\\\a`]", "hide @/$env:HOME\\a; hide /home/me/a"));
}

static void the_network(void **state)
{
    (void)state;
    CHECK_POLICIES(
        HOSTS("`deniedDomainReasons`: {`*:22`: `it's \\`no\\``}, `deniedDomains`: [`a.test`, "
              "`*:22`], `allowedDomains`: [`*.b.test:443`]",
              "allow *.b.test 443; deny a.test; deny * 22 (it's \"no\")"),
        HOSTS("`parentProxy`: {`https`: `http://s:2`, `http`: `http://h:1`, `noProxy`: `n`}",
              "http h 1; tunnel s 2; direct n"),
        HOSTS("`parentProxy`: {`http`: `ftp://me:hunter2@h:1`}", "!http: a parent proxy must"),
        HOSTS("`httpProxyPort`: 8080.0, `socksProxyPort`: 1",
              "http localhost 8080; tunnel localhost 8080"),
        HOSTS("`allowAllUnixSockets`: true", "unix all"),
        HOSTS("`allowAllUnixSockets`: false, `allowUnixSockets`: [`/s`], `allowMachLookup`: []",
              ""),
        HOSTS("`allowedDomains`: [`https://a.test`]", "!a URL is not a domain"));
}

static void the_rest(void **state)
{
    (void)state;
    CHECK_POLICIES(
        JSON("{`credentials`: {`files`: [{`path`: `~/.netrc`, `mode`: `deny`}], "
             "`envVars`: [{`mode`: `deny`, `name`: `KEY`}]}}",
             "hide /home/me/.netrc; unset KEY"),
        JSON("{`credentials`: {`envVars`: [{`name`: `KEY`}]}}", "!needs \"name\" and \"mode\""),
        JSON("{`ignoreViolations`: {`*`: [`~/a/**`], `comm`: [`b`], `git`: [`c`]}}",
             "ignore */home/me/a*; ignore *b*"),
        JSON("{`git`: {`safeDirectories`: [1]}}", "!safeDirectories: expected a string"),
        JSON("{`$schema`: ``, `mandatoryDenySearchDepth`: 5, `allowNestedUserNamespaces`: true}",
             "depth 5; nested"));
}

static void what_is_unknown_or_cannot_be_enforced_is_refused(void **state)
{
    (void)state;
    CHECK_POLICIES(
        FILES("\n`denyRaed`: []", "!p.ini:2: unknown key \"denyRaed\"; did you mean \"denyRead\""),
        JSON("{`denyRead`: []}", "!unknown key \"denyRead\""),
        FILES("`disabled`: false, `default`: `deny`", ""),
        FILES("\n\n`disabled`: true", "!p.ini:3: disabled: nsbox cannot enforce"),
        HOSTS("`askRead`: []", ""), HOSTS("`askRead`: [`a.test`]", "!askRead: nsbox cannot"),
        HOSTS("`mitmProxy`: {}", "!mitmProxy: nsbox cannot"));
}

static void claude_codes_settings(void **state)
{
    (void)state;
    CHECK_POLICIES(
        JSON("{`model`: 1, `sandbox`: {`enabled`: false, `excludedCommands`: [`git`], "
             "`filesystem`: {`denyRead`: [`./a`]}}}",
             "write @/.; hide @/./a"),
        JSON("{`sandbox`: {}, `permissions`: {`allow`: [`Edit(//)`], `deny`: [`Bash(rm *)`, "
             "`Read(.env)`, `Read(~/a)`, `Edit(//etc/a)`, `Edit(/b)`, `Read`]}}",
             "write @/.; keep /etc/a; keep @/./b; hide <@/**/.env>; hide /home/me/a"),
        JSON("{`sandbox`: {}, `permissions`: {`deny`: [`Read(.env) `]}}", "!must end with its )"),
        JSON("{`sandbox`: {`enable`: true}}", "!did you mean \"enabled\""),
        JSON("{`sandbox`: true}", "!sandbox: expected an object"),
        JSON("{`sandbox`: {}, `network`: {}}", "!network: move this into the \"sandbox\" block"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_strict_json_is_read),
        cmocka_unit_test(nesting_has_a_limit),
        cmocka_unit_test(paths),
        cmocka_unit_test(the_network),
        cmocka_unit_test(the_rest),
        cmocka_unit_test(what_is_unknown_or_cannot_be_enforced_is_refused),
        cmocka_unit_test(claude_codes_settings),
    };
    return cmocka_run_group_tests(tests, enter_policy_directory, leave_policy_directory);
}
