#include "tests/unit/policy_cases.h"

#define ALLOW NETWORK "allowed_domains = a\n"

static void domains(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(NETWORK "allowed_domains = A.com., \"*.b.org:443\", *:22\n",
             "allow a.com; allow *.b.org 443; allow * 22"),
        CASE(NETWORK "denied_domains = a:22 \"no; it's #1, so\", 'b' 'why', c \"\"\n",
             "deny a 22 (no; it's #1, so); deny b (why); deny c"),
        FLAGS("deny a (why not)", "--denied-domains", "a \"why not\""),
        CASE(NETWORK "allowed_domains = a b\n", "!put a comma"),
        CASE(NETWORK "allowed_domains = \"a, b\"\n", "!quote each item"),
        CASE(NETWORK "allowed_domains = a,\u00a0b\n", "!invisible character"),
        CASE(NETWORK "allowed_domains = a \"why\"\n", "!only a denied one takes a reason"),
        CASE(NETWORK "denied_domains = a.com b.com\n", "!put a comma"),
        CASE(NETWORK "denied_domains = \"a.com b.com\"\n", "!put a comma"),
        CASE(NETWORK "denied_domains = \"a.com\" \"b.com\"\n", "!put a comma"),
        CASE(NETWORK "allowed_domains =\n  https://a.com/\n", "!a URL is not a domain"),
        FLAGS("!--allowed-domains a,b: expected", "--allowed-domains=a,b"));
}

static void bridges_and_published_ports(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(NETWORK "bridge = 1, 2 db:3, \"4 [::1]:5\", 1\n",
             "bridge 1 localhost 1; bridge 2 db 3; bridge 4 ::1 5"),
        CASE(NETWORK
             "bridge = 1 unix:~/s, 2 unix:'a b', 3 \"unix:a b\", '4 unix:a b', 1 unix:~/s\n",
             "bridge 1 /home/me/s; bridge 2 @/a b; bridge 3 @/a b; bridge 4 @/a b"),
        CASE(NETWORK "bridge = 1 2\n", "!expected PORT,"),
        CASE(NETWORK "bridge = 0\n", "!expected PORT,"),
        CASE(NETWORK "bridge = 1 unix:\n", "!the path is empty"),
        CASE(NETWORK "bridge = 3128\n", "!p.ini:2: bridge: the proxy listens on port 3128"),
        CASE(NETWORK "bridge = 1080 a:1\n", "!the proxy listens on port 1080"),
        CASE(NETWORK "bridge = 1\nbridge = 1 a:1\n",
             "!p.ini:3: bridge: p.ini:2 already forwards port 1"),
        CASE(NETWORK "publish = 80, 8080:80, 80\n", "publish 80 80; publish 8080 80"),
        CASE(NETWORK "publish = 0.0.0.0:80\n", "!expected PORT, HOSTPORT:PORT or"),
        CASE(NETWORK "publish = 0.0.0.0:80:81, [::]:80:82, localhost:83:84\n",
             "publish 0.0.0.0 80 81; publish :: 80 82; publish 83 84"),
        CASE(NETWORK "publish = a.test:80:80\n", "!expected PORT"),
        CASE(NETWORK "publish = 80:80:80\n", "!expected PORT"),
        CASE(NETWORK "publish = 80, 80:81\n", "!already uses the host's port 80"),
        CASE(NETWORK "publish = 80:3128\n", "!port 3128 inside is taken"),
        CASE(NETWORK "publish = 80\nbridge = 80\n", "!port 80 inside is taken"));
}

static void parent_proxies(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(NETWORK "parent_proxy = HTTP://me:a%40,@#%z@P:8/\n",
             "http (me:a@,@#%z) p 8; tunnel (me:a@,@#%z) p 8"),
        CASE(NETWORK "parent_proxy = http://me@[::1]\n", "http (me:) ::1 80; tunnel (me:) ::1 80"),
        CASE(NETWORK "parent_proxy = \"unix:a b\"\n", "http @/a b; tunnel @/a b"),
        CASE(NETWORK "parent_proxy = p:8\nparent_proxy = None\n", ""),
        CASE(NETWORK "parent_proxy = no\n", "!expected http://"),
        CASE(NETWORK "parent_proxy = http://p:8/proxy.pac\n", "!expected http://"),
        CASE(NETWORK "parent_proxy = https://p:8\n", "!must be an http:// one"),
        CASE(NETWORK "parent_proxy = http://me:a%0d%0ab@p:8\n", "!control character"));
}

static void the_callers_proxy_is_the_default_where_it_is_used(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(ALLOW, "allow a; http h 1; tunnel s 2; direct b,c",
             .variables = {"HTTP_PROXY=h:1", "HTTPS_PROXY=x:9", "https_proxy=http://s:2",
                           "NO_PROXY=b,c"}),
        CASE(ALLOW, "allow a", .variables = {"https_proxy="}),
        CASE(ALLOW "parent_proxy = none\n", "allow a", .variables = {"https_proxy=bad"}),
        CASE(ALLOW, "!the variable HTTP_PROXY: expected", .variables = {"HTTP_PROXY=bad"}),
        CASE("", "", .variables = {"https_proxy=bad"}),
        CASE("", "tunnel s 2", .flags = {"--control-fd=3"}, .variables = {"https_proxy=s:2"}),
        CASE(ALLOW "denied_resolved_addresses = 10.0.0.0/8\n",
             "!from http_proxy, which resolves names itself; set parent_proxy = none",
             .variables = {"http_proxy=h:1"}),
        CASE(NETWORK "denied_resolved_addresses = 10.0.0.1\nparent_proxy = p:1\n",
             "!p.ini:2: denied_resolved_addresses cannot be enforced"));
}

static void a_mode_must_be_able_to_honour_the_rules(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(ALLOW, "!p.ini:2: allowed_domains needs mode = filtered, but --mode sets mode = host",
             .flags = {"--mode=host"}),
        CASE(NETWORK "mode = HOST\nallowed_domains =\nask = no\nparent_proxy = none\n",
             "mode host"),
        FLAGS("mode none; deny a", "--mode=none", "--denied-domains=a"),
        FLAGS("mode none; allow a", "--mode=none", "--allowed-domains=a"),
        FLAGS("!denied_domains needs", "--mode=host", "--denied-domains=a"),
        FLAGS("!denied_resolved_addresses needs", "--mode=host", "--denied-resolved-addresses=::1"),
        FLAGS("!bridge needs", "--mode=none", "--bridge=1"),
        FLAGS("!publish needs", "--mode=host", "--publish=1"),
        FLAGS("!parent_proxy needs", "--mode=host", "--parent-proxy=p:1"),
        FLAGS("!ask needs mode", "--mode=none", "--ask"),
        FLAGS("!expected one of filtered|none|host", "--mode=filter"));
}

static void unix_sockets(void **state)
{
    (void)state;
    CHECK_POLICIES(
        FLAGS("unix private; socket /s", "--allow-unix-sockets=/s"),
        FLAGS("unix auto; socket /s", "--allow-unix-sockets=/s", "--unix-sockets=auto"),
        FLAGS("unix all", "--unix-sockets=all"),
        FLAGS("!but --unix-sockets sets none", "--allow-unix-sockets=/s", "--unix-sockets=none"));
}

static void descriptors(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(NETWORK "ask = On\n", "ask", .flags = {"--events-fd=3", "--control-fd=3"}),
        CASE(NETWORK "ask = 1\n", "!p.ini:2: ask needs --events-fd", .flags = {"--events-fd=3"}),
        CASE(NETWORK "ask = maybe\n", "!expected yes or no"),
        CASE(PROCESS "keep_fds = 1, 3, 1024\n", "fd 3; fd 1024"),
        CASE(PROCESS "keep_fds = 3 4\n", "!one descriptor"),
        FLAGS("!descriptor 4, which is --control-fd", "--keep-fds=4", "--control-fd=4"),
        FLAGS("!descriptor 4, which is --events-fd", "--keep-fds=4", "--events-fd=4"));
}

static void variables(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(PROCESS
             "set_env = A=b,c $D\n  B=\n  C=\"x # y\" # z\n  'D=\"e\"'\n  J={\"a\":\"b\"}\n",
             "set A=b,c $D; set B=; set C=x # y; set D=\"e\"; set J={\"a\":\"b\"}"),
        FLAGS("set A=\"b\"", "--set-env=A=\"b\""), FLAGS("!expected NAME=VALUE", "--set-env=A"),
        CASE(PROCESS "unset_env = *_TOKEN, [AB]\nkeep_env = PATH\n",
             "unset *_TOKEN; unset [AB]; drop others; pass PATH"),
        FLAGS("drop others", "--keep-env="), FLAGS("!expected one variable", "--unset-env=$A"),
        CASE(PROCESS "unset_env = A B\n", "!expected one variable"),
        CASE(PROCESS "unset_env = [A\n", "!expected one variable"));
}

static void amounts(void **state)
{
    (void)state;
    CHECK_POLICIES(
        FLAGS("timeout 30000", "--timeout=30"), FLAGS("timeout 1500", "--timeout=1.5s"),
        FLAGS("timeout 600000", "--timeout=10 min"), FLAGS("timeout 1", "--timeout=0.0001"),
        FLAGS("", "--timeout=1", "--timeout=0"), FLAGS("!expected a time", "--timeout=-1"),
        FLAGS("!expected a time", "--timeout=99999999999999d"),
        CASE(PROCESS "timeout = 1,5\n", "!expected a time"),
        FLAGS("limit_memory 1610612736", "--limit-memory=1M", "--limit-memory=1.5GiB"),
        FLAGS("limit_cpu 2; limit_files 64", "--limit-cpu=1.2", "--limit-files=64"),
        FLAGS("limit_file_size 0", "--limit-file-size=0"), FLAGS("!limit of 0", "--limit-cpu=0"),
        FLAGS("!give a unit", "--limit-memory=512"),
        FLAGS("!expected a size", "--limit-file-size=1.000"),
        FLAGS("!expected a time", "--limit-cpu=x"),
        FLAGS("!expected a whole number", "--limit-files=1k"),
        FLAGS("depth 10; proc host", "--mandatory-deny-search-depth=10", "--proc=host"),
        FLAGS("!from 0 to 10", "--mandatory-deny-search-depth=11"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(domains),
        cmocka_unit_test(bridges_and_published_ports),
        cmocka_unit_test(parent_proxies),
        cmocka_unit_test(the_callers_proxy_is_the_default_where_it_is_used),
        cmocka_unit_test(a_mode_must_be_able_to_honour_the_rules),
        cmocka_unit_test(unix_sockets),
        cmocka_unit_test(descriptors),
        cmocka_unit_test(variables),
        cmocka_unit_test(amounts),
    };
    return cmocka_run_group_tests(tests, enter_policy_directory, leave_policy_directory);
}
