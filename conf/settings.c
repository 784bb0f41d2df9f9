/*
 * JSON settings: the file of srt (Anthropic's sandbox-runtime), and the "sandbox" block of Claude
 * Code's settings, which has the same shape.
 *
 * The tables at the end give each setting one of three fates. It becomes items of a policy key,
 * which are then read exactly as flags are. Or it is ignored, which is safe only if it is for
 * another system or could only loosen the sandbox. Or it is refused, like any key that is not
 * listed.
 */
#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "conf/internal.h"

struct settings_file {
    struct draft *draft;
    struct arena *arena; /* It is the Policy's. */
    const char *name;
    struct error *error;
};

/* One row of a table. A table ends with a row that has no name. */
struct setting {
    const char *name;
    enum json_type type;
    int (*read)(struct settings_file *settings, const struct setting *row,
                const struct json *value);
    const char *key;               /* The policy key that it sets. */
    const char *text;              /* Its meaning depends on `read`. */
    const struct setting *members; /* The table for the members of an object. */
};

/* ---- Messages, and the way into the table of keys. ---- */

static const char *origin_of(const struct settings_file *settings, const struct json *value)
{
    return arena_printf(settings->arena, "%s:%u", settings->name, value->line);
}

/* Puts the line and the setting's name before the error's text. */
static int fail_at(const struct settings_file *settings, const struct json *value)
{
    const struct json *named = value;
    while (!named->name && named->parent)
        named = named->parent;
    if (named->name)
        fail_within(settings->error, "%.*s", MAX_NAME_LENGTH, named->name);
    return fail_within(settings->error, "%s", origin_of(settings, value));
}

static int refuse(const struct settings_file *settings, const struct json *value, const char *why)
{
    fail(settings->error, "%s", why);
    return fail_at(settings, value);
}

static int expect(const struct settings_file *settings, const struct json *value,
                  enum json_type type)
{
    static const char *const messages[] = {
        [JSON_BOOLEAN] = "expected true or false",   [JSON_NUMBER] = "expected a number",
        [JSON_STRING] = "expected a string",         [JSON_ARRAY] = "expected a list in [ ]",
        [JSON_OBJECT] = "expected an object in { }",
    };
    return type == JSON_ANY || value->type == type ? 0 : refuse(settings, value, messages[type]);
}

static int add_item(struct settings_file *settings, const struct json *value, struct item item)
{
    item.origin = origin_of(settings, value);
    item.text = arena_copy(settings->arena, item.text);
    item.is_flag = true;
    if (draft_add(settings->draft, &item, settings->error) == 0)
        return 0;
    if (item.key->type != VALUE_PROXY && !may_hold_password(item.text))
        fail_within(settings->error, "\"%.200s\"", item.text);
    return fail_at(settings, value);
}

/* Does what the flag --KEY=TEXT does. `value` gives the line. */
static int add(struct settings_file *settings, const struct json *value, const char *key,
               const char *text)
{
    return add_item(settings, value, (struct item){.key = key_find(key), .text = text});
}

/* ---- The general readers. ---- */

static const struct setting *find_row(const struct setting *row, const char *name)
{
    while (row->name && strcmp(row->name, name) != 0)
        row++;
    return row->name ? row : NULL;
}

static int refuse_unknown(const struct settings_file *settings, const struct setting *rows,
                          const struct json *member)
{
    struct best_match best = {0};
    for (const struct setting *row = rows; row->name; row++)
        consider_name(&best, member->name, row->name);
    return fail(settings->error, "%s: unknown key \"%.*s\"; did you mean \"%s\"?",
                origin_of(settings, member), MAX_NAME_LENGTH, member->name, best.name);
}

/* JSON has no comments, so people put them into keys. */
static bool is_comment(const char *name)
{
    return strcmp(name, "$schema") == 0 || strcmp(name, "$comment") == 0 ||
           starts_with(name, "_comment") || starts_with(name, "//");
}

static int read_members(struct settings_file *settings, const struct setting *rows,
                        const struct json *object)
{
    if (expect(settings, object, JSON_OBJECT) < 0)
        return -1;
    FOR_EACH_JSON (member, object) {
        const struct setting *row = find_row(rows, member->name);
        if (!row && !is_comment(member->name))
            return refuse_unknown(settings, rows, member);
        if (row && expect(settings, member, row->type) < 0)
            return -1;
    }
    /* The order of the table counts, so that the order of the file does not. */
    for (const struct setting *row = rows; row->name; row++) {
        const struct json *member = json_member(object, row->name);
        if (member && row->read && row->read(settings, row, member) < 0)
            return -1;
    }
    return 0;
}

static int read_object(struct settings_file *settings, const struct setting *row,
                       const struct json *value)
{
    return read_members(settings, row->members, value);
}

/* The item is the value, after the row's text if it has any. */
static int read_value(struct settings_file *settings, const struct setting *row,
                      const struct json *value)
{
    char *item = arena_printf(settings->arena, "%s%s", row->text ? row->text : "", value->text);
    char *point = value->type == JSON_NUMBER ? strrchr(item, '.') : NULL;
    if (point && !point[strspn(point, ".0")]) /* In JSON, 8080.0 is the same number as 8080. */
        *point = '\0';
    return add(settings, value, row->key, item);
}

static int read_list(struct settings_file *settings, const struct setting *row,
                     const struct json *list)
{
    FOR_EACH_JSON (value, list)
        if (expect(settings, value, JSON_STRING) < 0 || read_value(settings, row, value) < 0)
            return -1;
    return 0;
}

static int read_switch(struct settings_file *settings, const struct setting *row,
                       const struct json *value)
{
    return strcmp(value->text, "true") == 0 ? add(settings, value, row->key, row->text) : 0;
}

/* The row's text is the one value, if any, that asks for nothing. So does an empty list. */
static int read_unsupported(struct settings_file *settings, const struct setting *row,
                            const struct json *value)
{
    if (row->text ? strcmp(value->text, row->text) == 0
                  : value->type == JSON_ARRAY && !value->first)
        return 0;
    return refuse(settings, value,
                  "nsbox cannot enforce this setting; remove it to run without it");
}

/* ---- Paths. One file often serves several machines. ---- */

/* A deny rule also reads %NAME% and $env:NAME as $NAME, so it applies here if that is set. */
static bool denies_by_variable(struct settings_file *settings, const struct item *item)
{
    const char *meant = respell(settings->arena, item->text, RESPELL_SYNTAX);
    return item->key->type == VALUE_DENIED_PATHS && starts_with(meant, "${") &&
           draft_variable(settings->draft, meant + 2, strcspn(meant + 2, "}"));
}

static bool is_windows_path(const char *path)
{
    if (isalpha((unsigned char)path[0]) && path[1] == ':')
        return strchr("/\\", path[2]);
    return starts_with(path, "\\\\") || starts_with(path, "$env:") ||
           (path[0] == '%' && strchr(path + 1, '%'));
}

/*
 * An allowWrite is useless unless the path exists, or for a glob its directory. Any other rule can
 * well name what is absent, so only a missing top directory (/Users) or home (/home/name) counts.
 */
static bool is_missing(struct settings_file *settings, const struct path_rule *rule,
                       bool must_exist)
{
    char *path = arena_copy(settings->arena, rule->path);
    if (!must_exist) {
        char *name = path + (starts_with(path, "/home/") ? strlen("/home/") : strspn(path, "/"));
        name[strcspn(name, "/")] = '\0';
    }
    char *wildcard = rule->pattern ? strpbrk(path, "*?[") : NULL;
    if (wildcard) {
        *wildcard = '\0';
        strrchr(path, '/')[1] = '\0';
    }
    return lstat(path, &(struct stat){0}) < 0;
}

static void count_foreign_path(struct settings_file *settings, const struct json *value,
                               const char *path)
{
    if (settings->draft->foreign_path_count++ == 0)
        settings->draft->first_foreign_path =
            arena_printf(settings->arena, "%s: %.200s", origin_of(settings, value), path);
}

static int add_path(struct settings_file *settings, const struct json *value, struct item item)
{
    if (is_windows_path(item.text) && !denies_by_variable(settings, &item)) {
        count_foreign_path(settings, value, item.text);
        return 0;
    }
    path_rules *rules = draft_field(settings->draft, &item);
    size_t index = rules->count;
    if (add_item(settings, value, item) < 0)
        return -1;
    bool is_allow_write = rules == &settings->draft->policy->files.allow_write;
    if (is_missing(settings, &rules->items[index], is_allow_write)) {
        count_foreign_path(settings, value, item.text);
        if (is_allow_write)
            rules->count = index;
    }
    return 0;
}

/* An entry is a string, or {"path": PATH, "literal": true} for a path that is never a glob. */
static int read_path_list(struct settings_file *settings, const struct setting *row,
                          const struct json *list)
{
    static const struct setting literal_path[] = {
        {"path", .type = JSON_STRING}, {"literal", .type = JSON_BOOLEAN}, {0}};
    FOR_EACH_JSON (entry, list) {
        const struct json *path = json_member(entry, "path");
        const struct json *literal = json_member(entry, "literal");
        bool is_literal = path && literal && strcmp(literal->text, "true") == 0;
        if (entry->type != JSON_STRING && !is_literal)
            return refuse(settings, entry,
                          "expected a path, or {\"path\": PATH, \"literal\": true}");
        if (is_literal && read_members(settings, literal_path, entry) < 0)
            return -1;
        struct item item = {.key = key_find(row->key),
                            .text = is_literal ? path->text : entry->text,
                            .is_never_glob = is_literal};
        if (add_path(settings, entry, item) < 0)
            return -1;
    }
    return 0;
}

/* ---- The settings that need more than a row. ---- */

static int read_denied_domains(struct settings_file *settings, const struct setting *row,
                               const struct json *list)
{
    const struct json *reasons = json_member(list->parent, "deniedDomainReasons");
    domain_rules *rules = &settings->draft->policy->network.denied;
    FOR_EACH_JSON (value, list) {
        if (expect(settings, value, JSON_STRING) < 0 || read_value(settings, row, value) < 0)
            return -1;
        const struct json *reason = reasons ? json_member(reasons, value->text) : NULL;
        if (reason && expect(settings, reason, JSON_STRING) < 0)
            return -1;
        if (reason && *reason->text)
            rules->items[rules->count - 1].reason = arena_copy(settings->arena, reason->text);
    }
    return 0;
}

/* parent_proxy sets one proxy for everything, but "https" must leave the one from "http" alone. */
static int read_https_proxy(struct settings_file *settings, const struct setting *row,
                            const struct json *value)
{
    struct network_policy *network = &settings->draft->policy->network;
    struct parent_proxy http = network->http_parent;
    int result = read_value(settings, row, value);
    if (json_member(value->parent, "http"))
        network->http_parent = http;
    return result;
}

static int read_no_proxy(struct settings_file *settings, const struct setting *row,
                         const struct json *value)
{
    (void)row;
    settings->draft->policy->network.no_proxy = arena_copy(settings->arena, value->text);
    return 0;
}

/*
 * An entry is HOST[/PATH]. It covers all beneath it, unless it is a glob in an allow list. In srt's
 * deny lists a * matches slashes too, and a * inside a segment has no such equal here.
 */
static int add_request(struct settings_file *settings, const struct setting *row,
                       const struct json *entry, const struct json *reason)
{
    bool is_deny = strcmp(row->key, "denied_requests") == 0;
    const char *path = strchrnul(entry->text, '/');
    struct text rule = {0};
    if (expect(settings, entry, JSON_STRING) < 0 ||
        (reason && expect(settings, reason, JSON_STRING) < 0))
        return -1;
    if (strpbrk(entry->text, BLANKS))
        return refuse(settings, entry, "write a blank in a path as %20");
    for (const char *star = path; is_deny && (star = strchr(star, '*')); star++)
        if (!strchr("/*", star[-1]) || !strchr("/*", star[1]))
            return refuse(settings, entry,
                          "nsbox cannot enforce a * inside a segment here; use denied_requests");
    text_printf(&rule, "%s%.*s", row->text, (int)(path - entry->text), entry->text);
    for (const char *at = path; *at && strcmp(at, "/") != 0; at++)
        text_printf(&rule, "%c%s", *at,
                    is_deny && *at == '*' && at[-1] == '/' && at[1] != '*' ? "/**" : "");
    text_add(&rule, is_deny || !strchr(path, '*') ? "/**" : "");
    int result = add(settings, entry, row->key, rule.bytes);
    text_free(&rule);
    request_rules *denied = &settings->draft->policy->network.inspection.denied;
    if (result == 0 && reason)
        denied->items[denied->count - 1].reason = arena_copy(settings->arena, reason->text);
    return result;
}

/* An entry of a deny list may also be an object, with one path or several and a reason. */
static int read_requests(struct settings_file *settings, const struct setting *row,
                         const struct json *list)
{
    FOR_EACH_JSON (entry, list) {
        const struct json *paths = row->members ? json_member(entry, "path") : NULL;
        const struct json *reason = paths ? json_member(entry, "reason") : NULL;
        if (paths && read_members(settings, row->members, entry) < 0)
            return -1;
        if (!paths || paths->type != JSON_ARRAY) {
            if (add_request(settings, row, paths ? paths : entry, reason) < 0)
                return -1;
            continue;
        }
        FOR_EACH_JSON (path, paths)
            if (add_request(settings, row, path, reason) < 0)
                return -1;
    }
    return 0;
}

/* With no injectHosts, a masked variable goes to each of the allowedDomains. */
static int add_secret(struct settings_file *settings, const struct json *entry,
                      const struct json *name)
{
    static const char *const partial[] = {"extract", "decode", "maskClaims"};
    const struct json *hosts = json_member(entry, "injectHosts");
    const struct json *network = json_member(entry->parent->parent->parent, "network");
    for (size_t i = 0; i < COUNT_OF(partial); i++)
        if (json_member(entry, partial[i]))
            return refuse(settings, json_member(entry, partial[i]),
                          "nsbox masks only a whole value");
    if (!hosts && network)
        hosts = json_member(network, "allowedDomains");
    if (hosts && expect(settings, hosts, JSON_ARRAY) < 0)
        return -1;
    if (!hosts || !hosts->first)
        return add(settings, name, "unset_env", name->text);
    FOR_EACH_JSON (host, hosts)
        if (expect(settings, host, JSON_STRING) < 0 ||
            add(settings, name, "secret_env",
                arena_printf(settings->arena, "%s %s", name->text, host->text)) < 0)
            return -1;
    return 0;
}

/* The first row of an entry's table is the file's path or the variable's name. */
static int read_credentials(struct settings_file *settings, const struct setting *row,
                            const struct json *list)
{
    FOR_EACH_JSON (entry, list) {
        if (read_members(settings, row->members, entry) < 0)
            return -1;
        const struct json *subject = json_member(entry, row->members[0].name);
        if (!subject || !json_member(entry, "mode")) {
            fail(settings->error, "each entry needs \"%s\" and \"mode\"", row->members[0].name);
            return fail_at(settings, entry);
        }
        struct item item = {.key = key_find(row->key), .text = subject->text};
        bool is_path = item.key->type == VALUE_DENIED_PATHS;
        const struct json *mode = json_member(entry, "mode");
        bool is_secret = !is_path && strcmp(mode->text, "mask") == 0;
        if (!is_secret && read_unsupported(settings, &(struct setting){.text = "deny"}, mode) < 0)
            return -1;
        if ((is_secret ? add_secret(settings, entry, subject)
                       : (is_path ? add_path : add_item)(settings, subject, item)) < 0)
            return -1;
    }
    return 0;
}

/* Each key is "*", or text that the command line must contain for its list to apply. */
static int read_ignored(struct settings_file *settings, const struct setting *row,
                        const struct json *object)
{
    struct text command = {0};
    text_add(&command, "");
    FOR_EACH (word, &settings->draft->command)
        text_printf(&command, "%s ", *word ? *word : "");
    int result = 0;
    for (const struct json *list = object->first; list && result == 0; list = list->next) {
        result = expect(settings, list, JSON_ARRAY);
        if (result == 0 && (strcmp(list->name, "*") == 0 || strstr(command.bytes, list->name)))
            result = read_list(settings, row, list);
    }
    text_free(&command);
    return result;
}

static int read_safe_directories(struct settings_file *settings, const struct setting *row,
                                 const struct json *list)
{
    (void)row;
    FOR_EACH_JSON (value, list) {
        if (expect(settings, value, JSON_STRING) < 0)
            return -1;
        ARRAY_PUSH(&settings->draft->policy->process.safe_directories,
                   arena_copy(settings->arena, value->text));
    }
    return 0;
}

/* ---- The tables. ---- */

#define OBJECT(table) JSON_OBJECT, read_object, .members = table
#define VALUE(type, name) type, read_value, .key = name
#define LIST(name) JSON_ARRAY, read_list, .key = name
#define PATHS(name) JSON_ARRAY, read_path_list, .key = name
#define IF_TRUE(name, item) JSON_BOOLEAN, read_switch, .key = name, .text = item
#define IGNORED .type = JSON_ANY
#define REFUSED JSON_ANY, .read = read_unsupported
#define REFUSED_UNLESS(value) REFUSED, .text = value

static const struct setting filesystem_settings[] = {
    {"allowWrite", PATHS("allow_write")},
    {"denyWrite", PATHS("deny_write")},
    {"allowRead", PATHS("allow_read")},
    {"denyRead", PATHS("deny_read")},
    {"allowGitConfig", IF_TRUE("unprotect", ".git/config")},
    {"default", REFUSED_UNLESS("deny")},
    {"disabled", REFUSED_UNLESS("false")},
    /* nsbox loads no other settings that this could override. */
    {"allowManagedReadPathsOnly", IGNORED},
    {0},
};

static const struct setting parent_proxy_settings[] = {
    {"http", VALUE(JSON_STRING, "parent_proxy")},
    {"https", JSON_STRING, read_https_proxy, .key = "parent_proxy"},
    {"noProxy", JSON_STRING, .read = read_no_proxy},
    {0},
};

static const struct setting request_entry[] = {
    {"path", .type = JSON_ANY}, {"reason", .type = JSON_STRING}, {"unless", REFUSED},
    {"when", REFUSED},          {"yesLasts", REFUSED},           {0},
};

/* nsbox terminates TLS for exactly the hosts that need it, with a CA and limits of its own. */
static const struct setting tls_settings[] = {
    {"caCertPath", REFUSED},
    {"caKeyPath", REFUSED},
    {"excludeDomains", REFUSED},
    {"extraCaCertPaths", REFUSED},
    {"maxTunnels", REFUSED},
    {"handshakeTimeoutMs", REFUSED},
    {0},
};

static const struct setting network_settings[] = {
    {"allowedDomains", LIST("allowed_domains")},
    {"deniedDomains", JSON_ARRAY, read_denied_domains, .key = "denied_domains"},
    {"deniedDomainReasons", .type = JSON_OBJECT},
    {"deniedResolvedAddresses", LIST("denied_resolved_addresses")},
    {"strictAllowlist", IF_TRUE("ask", "no")},
    {"allowAllUnixSockets", IF_TRUE("unix_sockets", "all")},
    {"parentProxy", OBJECT(parent_proxy_settings)},
    {"socksProxyPort", VALUE(JSON_NUMBER, "parent_proxy"), .text = "socks5h://localhost:"},
    {"httpProxyPort", VALUE(JSON_NUMBER, "parent_proxy"), .text = "http://localhost:"},
    {"default", REFUSED_UNLESS("deny")},
    {"mitmProxy", REFUSED},
    /* These look inside requests. */
    {"tlsTerminate", OBJECT(tls_settings)},
    {"allowRead", JSON_ARRAY, read_requests, "allowed_requests", "GET|HEAD ", NULL},
    {"allowWrite", JSON_ARRAY, read_requests, "allowed_requests", "", NULL},
    {"denyRead", JSON_ARRAY, read_requests, "denied_requests", "", request_entry},
    {"denyWrite", JSON_ARRAY, read_requests, "denied_requests", "!GET|HEAD ", request_entry},
    {"askRead", REFUSED},
    {"askWrite", REFUSED},
    {"stripResponseHeaders", REFUSED},
    {"refuseOpaqueTunnels", REFUSED_UNLESS("false")},
    {"requireHostMatch", REFUSED_UNLESS("false")},
    /* These are callbacks of srt's library, and their options. */
    {"filterRequest", REFUSED},
    {"ruleCallbacks", REFUSED},
    {"allowPlaintextHeaderSet", IGNORED},
    {"ambiguousRequestTarget", IGNORED},
    /* These have no effect on Linux. */
    {"allowUnixSockets", IGNORED},
    {"allowLocalBinding", IGNORED},
    {"allowLocalPorts", IGNORED},
    {"allowMachLookup", IGNORED},
    {"allowManagedDomainsOnly", IGNORED},
    {0},
};

/* The keys after "mode" only matter when it is "mask". */
#define CREDENTIAL_SETTINGS                                                          \
    {"mode", .type = JSON_STRING}, {"injectHosts", IGNORED}, {"extract", IGNORED},   \
        {"onExtractNoMatch", IGNORED}, {"decode", IGNORED}, {"maskClaims", IGNORED}, \
        {"maskDuplicates", IGNORED},

static const struct setting file_credential[] = {{"path", .type = JSON_STRING},
                                                 CREDENTIAL_SETTINGS{0}};
static const struct setting variable_credential[] = {{"name", .type = JSON_STRING},
                                                     CREDENTIAL_SETTINGS{0}};

static const struct setting credentials_settings[] = {
    {"files", JSON_ARRAY, read_credentials, .key = "deny_read", .members = file_credential},
    {"envVars", JSON_ARRAY, read_credentials, .key = "unset_env", .members = variable_credential},
    {"allowPlaintextInject", REFUSED_UNLESS("false")},
    {"awsPairs", REFUSED},
    {"sigv4", REFUSED},
    {0},
};

static const struct setting git_settings[] = {
    {"safeDirectories", JSON_ARRAY, .read = read_safe_directories},
    {0},
};

static const struct setting top_settings[] = {
    {"filesystem", OBJECT(filesystem_settings)},
    {"network", OBJECT(network_settings)},
    {"credentials", OBJECT(credentials_settings)},
    {"git", OBJECT(git_settings)},
    {"ignoreViolations", JSON_OBJECT, read_ignored, .key = "ignore_violations"},
    {"mandatoryDenySearchDepth", VALUE(JSON_NUMBER, "mandatory_deny_search_depth")},
    {"allowNestedUserNamespaces", VALUE(JSON_BOOLEAN, "allow_nested_user_namespaces")},
    {"enableWeakerNestedSandbox", IF_TRUE("proc", "host")},
    {"default", REFUSED_UNLESS("deny")},
    /* These are for macOS and Windows. */
    {"allowPty", IGNORED},
    {"allowAppleEvents", IGNORED},
    {"enableWeakerNetworkIsolation", IGNORED},
    {"windows", IGNORED},
    /* These locate programs that nsbox does not need. */
    {"bwrapPath", IGNORED},
    {"socatPath", IGNORED},
    {"ripgrep", IGNORED},
    {"seccomp", IGNORED},
    {"javaAgentJarPath", IGNORED},
    /* These tell Claude Code when to use a sandbox. nsbox always does. */
    {"enabled", IGNORED},
    {"enabledPlatforms", IGNORED},
    {"failIfUnavailable", IGNORED},
    {"autoAllowBashIfSandboxed", IGNORED},
    {"allowUnsandboxedCommands", IGNORED},
    {"excludedCommands", IGNORED},
    {0},
};

/* ---- Claude Code's settings. ---- */

/*
 * Claude Code takes relative paths from the project that contains .claude/, or from ~/.claude for
 * the user's own settings. For a file anywhere else, they start in the working directory.
 */
static const char *claude_base(const struct settings_file *settings)
{
    struct draft *draft = settings->draft;
    const char *file = absolute_path(draft, settings->name);
    const char *directory = arena_copy_part(settings->arena, file, path_parent_length(file));
    if (strcmp(path_last_name(directory), ".claude") != 0)
        return draft->start_directory;
    const char *project = arena_copy_part(settings->arena, file, path_parent_length(directory));
    const char *home = draft_variable(draft, "HOME", strlen("HOME"));
    struct stat project_status, home_status;
    bool is_users = home && stat(home, &home_status) == 0 && stat(project, &project_status) == 0 &&
                    is_same_file(&home_status, &project_status);
    return is_users ? directory : project;
}

/*
 * Claude Code's sandbox also obeys Read(PATH) and Edit(PATH) in permissions.deny. There, // starts
 * an absolute path, / starts at the base, and a bare name matches at any depth, as in .gitignore.
 */
static int read_permission(struct settings_file *settings, const struct json *rule,
                           const char *base)
{
    bool is_read = starts_with(rule->text, "Read(");
    size_t length = strlen(rule->text);
    if (!is_read && !starts_with(rule->text, "Edit("))
        return 0;
    if (rule->text[length - 1] != ')')
        return refuse(settings, rule, "a Read or Edit rule must end with its )");
    const char *path =
        arena_copy_part(settings->arena, rule->text + strlen("Read("), length - strlen("Read()"));
    const char *slash = path + strcspn(path, "/");
    bool is_bare = !*slash || strcmp(slash, "/") == 0 || strcmp(slash, "/**") == 0;
    /* An empty rule names no path, and an exception could only loosen a rule. */
    if (!path[0] || path[0] == '!' || starts_with(path, "./!"))
        return 0;
    struct draft *draft = settings->draft;
    const char *start_directory = draft->start_directory;
    if (starts_with(path, "//")) {
        path++;
    } else if (path[0] == '/') {
        draft->start_directory = base;
        path = arena_printf(settings->arena, ".%s", path);
    } else if (is_bare && path[0] != '~' && !starts_with(path, "./")) {
        path = arena_printf(settings->arena, "**/%s", path);
    }
    struct item item = {.key = key_find(is_read ? "deny_read" : "deny_write"), .text = path};
    int result = add_path(settings, rule, item);
    draft->start_directory = start_directory;
    return result;
}

static int read_claude_settings(struct settings_file *settings, const struct json *root,
                                const struct json *sandbox)
{
    FOR_EACH_JSON (member, root) {
        const struct setting *row = find_row(top_settings, member->name);
        if (row && row->members)
            return refuse(settings, member, "move this into the \"sandbox\" block");
    }
    /* Claude Code's sandbox always lets a command write to the working directory. */
    if (add(settings, sandbox, "allow_write", ".") < 0)
        return -1;
    const char *base = claude_base(settings);
    const struct json *permissions = json_member(root, "permissions");
    const struct json *denied = permissions ? json_member(permissions, "deny") : NULL;
    if (denied && expect(settings, denied, JSON_ARRAY) < 0)
        return -1;
    for (const struct json *rule = denied ? denied->first : NULL; rule; rule = rule->next)
        if (read_permission(settings, rule, base) < 0)
            return -1;
    const char *start_directory = settings->draft->start_directory;
    settings->draft->start_directory = base;
    int result = read_members(settings, top_settings, sandbox);
    settings->draft->start_directory = start_directory;
    return result;
}

int settings_read(struct draft *draft, const char *name, const struct text *text,
                  struct error *error)
{
    struct settings_file settings = {draft, &draft->policy->arena, name, error};
    struct arena tree = {0};
    struct json root;
    int result = json_parse(&root, name, text, &tree, error);
    if (result == 0) {
        const struct json *sandbox = json_member(&root, "sandbox");
        result = sandbox ? read_claude_settings(&settings, &root, sandbox)
                         : read_members(&settings, top_settings, &root);
    }
    arena_free(&tree);
    return result;
}
