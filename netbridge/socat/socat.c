#include "netbridge/socat/socat.h"

#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>

#include "netbridge/io/socket.h"
#include "netbridge/socat/forms.h"

int socat_set_options(int fd, const struct socat_address *address)
{
    static const struct {
        enum socat_option option;
        int level, name;
    } settings[] = {
        {SOCAT_REUSEADDR, SOL_SOCKET, SO_REUSEADDR},   {SOCAT_IPV6ONLY, IPPROTO_IPV6, IPV6_V6ONLY},
        {SOCAT_KEEPALIVE, SOL_SOCKET, SO_KEEPALIVE},   {SOCAT_KEEPIDLE, IPPROTO_TCP, TCP_KEEPIDLE},
        {SOCAT_KEEPINTVL, IPPROTO_TCP, TCP_KEEPINTVL}, {SOCAT_KEEPCNT, IPPROTO_TCP, TCP_KEEPCNT},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        int value = address->options[settings[i].option];
        if (value >= 0 && socket_set(fd, settings[i].level, settings[i].name, value) < 0)
            return -1;
    }
    return 0;
}

static int run(struct socat *socat, int argc, char **argv, struct error *error)
{
    for (int i = 1; i < argc; i++)
        if (argv[i][0] == '-' && argv[i][1] && argv[i][1] != ',')
            return fail(error, "the option \"%s\" is not supported by nsbox's socat", argv[i]);
    if (argc != 3)
        return fail(error, "expected two addresses");
    if (socat_parse_address(&socat->from, argv[1], error) < 0 ||
        socat_parse_address(&socat->to, argv[2], error) < 0)
        return -1;
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || reactor_open(&socat->reactor) < 0 ||
        lookups_open(&socat->lookups, &socat->reactor) < 0)
        return fail_errno(error, "cannot start");
    if (socat->from.kind == SOCAT_STDIO && socat->to.kind == SOCAT_PROXY)
        return socat_through_proxy(socat, error);
    if (socat->from.kind <= SOCAT_UNIX_LISTEN &&
        (socat->to.kind == SOCAT_TCP || socat->to.kind == SOCAT_UNIX_CONNECT))
        return socat_relay(socat, error);
    /* Parsing has cut each argument down to its type. */
    return fail(error, "relaying from \"%s\" to \"%s\" is not supported", argv[1], argv[2]);
}

int socat_main(int argc, char **argv)
{
    struct error error;
    struct socat socat;
    int status = run(&socat, argc, argv, &error);
    if (status < 0)
        print_warning_as("socat", "%s", error.text);
    return status < 0 ? 1 : status;
}
