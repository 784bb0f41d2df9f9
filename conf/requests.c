/* The values of allowed_requests, denied_requests and secret_env. */
#include <ctype.h>
#include <string.h>

#include "conf/internal.h"

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LETTERS CAPITALS "abcdefghijklmnopqrstuvwxyz"

/* Takes the next word, or returns "" at the end. */
static char *take_word(const char **rest, struct arena *arena)
{
    const char *start = *rest + strspn(*rest, BLANKS);
    size_t length = strcspn(start, BLANKS);
    *rest = start + length + strspn(start + length, BLANKS);
    return arena_copy_part(arena, start, length);
}

static bool is_method_list(const char *word)
{
    word += *word == '!';
    for (size_t length; (length = strspn(word, LETTERS "-_")); word += length + 1)
        if (word[length] != '|')
            return !word[length];
    return false;
}

const char *url_path_decode(struct text *decoded, const char *bytes, size_t length)
{
    text_cut(decoded, 0);
    for (size_t i = 0; i < length; i++) {
        char byte = bytes[i];
        if (byte == '%') {
            if (length - i < 3 || !isxdigit((uint8_t)bytes[i + 1]) ||
                !isxdigit((uint8_t)bytes[i + 2]))
                return "the path has a % that encodes nothing";
            byte = (char)strtol((char[]){bytes[i + 1], bytes[i + 2], '\0'}, NULL, 16);
            i += 2;
            if (byte == '/')
                return "the path has an encoded slash";
        }
        if (byte == '\\' || iscntrl((uint8_t)byte))
            return "the path has a backslash or a control character";
        text_add_bytes(decoded, &byte, 1);
    }
    uint32_t code;
    for (const char *at = decoded->bytes; *at; at += decode_utf8(at, &code)) {
        if (!decode_utf8(at, &code)) /* Some servers read the overlong %c0%af as a slash. */
            return "the path is not UTF-8";
        if (*at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]))
            return "the path is percent-encoded twice";
        /* Java's servers drop what follows a semicolon, and those on Windows drop final blanks. */
        if (*at == '/' && at[1] && strchr("/;?#", at[1 + strspn(at + 1, ". ")]))
            return "the path has a dot segment or an empty one";
    }
    return NULL;
}

static const char *glob_mistake(const char *written)
{
    if (strpbrk(written, "?#"))
        return "a rule matches the path alone, and the query plays no part; the wildcards are * "
               "and **";
    if (strpbrk(written, "[]{}") || strcasestr(written, "%2a"))
        return "the wildcards in a path are * and **; write a bracket or a brace as %XX";
    for (const char *at = written; (at = strstr(at, "**")); at += 2)
        if (at[-1] != '/' || (at[2] && at[2] != '/'))
            return "** stands for whole segments; put it between slashes, or write *";
    return NULL;
}

static int parse_glob(struct request_rule *rule, const char *written, struct arena *arena,
                      struct error *error)
{
    struct text decoded = {0};
    const char *mistake = glob_mistake(written);
    if (!mistake)
        mistake = url_path_decode(&decoded, written, strlen(written));
    if (!mistake)
        rule->path = arena_copy(arena, decoded.bytes);
    text_free(&decoded);
    return mistake ? fail(error, "%s", mistake) : 0;
}

int request_rule_parse(struct request_rule *rule, const char *string, struct arena *arena,
                       struct error *error)
{
    char *place = take_word(&string, arena);
    if (*string && is_method_list(place)) {
        for (char *at = place; *at; at++)
            *at = (char)toupper((uint8_t)*at);
        rule->methods = place;
        place = take_word(&string, arena);
    }
    /* The first half of "GET, POST example.com" would otherwise pass for a host. */
    bool is_method = !place[strspn(place, CAPITALS "|!")];
    if (*string || is_method)
        return fail(error, "expected methods such as GET|HEAD, if any, and then HOST/PATH; put a "
                           "comma between two rules, and quotes around a reason");
    if (strstr(place, "://"))
        return fail(error, "leave out the scheme: a rule holds for both http and https");
    size_t length = strcspn(place, "/");
    if (host_pattern_parse(&rule->pattern, arena_copy_part(arena, place, length), error) < 0)
        return -1;
    return parse_glob(rule, place[length] ? place + length : "/**", arena, error);
}

/* Returns where a final, quoted word starts, or NULL. */
static const char *find_reason(const char *text)
{
    for (const char *at = text + 1; *text && *at; at++)
        if (strchr(BLANKS, at[-1]) && is_quoted(at))
            return at;
    return NULL;
}

int read_request(struct draft *draft, const struct item *item, struct error *error)
{
    struct arena *arena = &draft->policy->arena;
    request_rules *rules = draft_field(draft, item);
    struct request_rule rule = {.origin = item->origin};
    struct item head = *item;
    const char *reason = find_reason(item->text);
    if (reason && rules != &draft->policy->network.inspection.denied)
        return fail(error, "put a comma between two rules; only a denied one takes a reason");
    if (reason) {
        head.text = arena_copy_part(arena, item->text, (size_t)(reason - item->text));
        rule.reason = reason[2] ? scan_rest((struct scan){.at = reason}, arena) : NULL;
    }
    if (request_rule_parse(&rule, item_value(draft, &head), arena, error) < 0)
        return -1;
    ARRAY_PUSH(rules, rule);
    return 0;
}

int read_secret(struct draft *draft, const struct item *item, struct error *error)
{
    struct arena *arena = &draft->policy->arena;
    const char *rest = item_value(draft, item);
    struct secret_rule rule = {.name = take_word(&rest, arena), .origin = item->origin};
    if (rule.name[strspn(rule.name, LETTERS "0123456789_")] || !*rest)
        return fail(error, "expected the name of a variable and then its hosts, with blanks "
                           "between them and no comma; the value comes from nsbox's environment");
    while (*rest) {
        if (host_pattern_parse(&rule.pattern, take_word(&rest, arena), error) < 0)
            return -1;
        if (rule.pattern.kind != PATTERN_EXACT && rule.pattern.kind != PATTERN_SUBDOMAINS)
            return fail(error, "* or a range would give the secret to any host; name its hosts");
        ARRAY_PUSH(&draft->policy->network.inspection.secrets, rule);
    }
    return 0;
}

/* A host with allowed requests needs no entry in allowed_domains. It takes no other request. */
void requests_finish(struct network_policy *network)
{
    FOR_EACH (rule, &network->inspection.allowed)
        ARRAY_PUSH(&network->allowed, (struct domain_rule){rule->pattern, NULL, rule->origin});
}
