/* SOCKS: a message is incomplete until its last byte, and nothing after that changes it. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/harness.h"
#include "netbridge/wire/wire.h"

typedef ssize_t parser(struct socks_request *request, const uint8_t *bytes, size_t length);

static ssize_t parse_greeting(struct socks_request *request, const uint8_t *bytes, size_t length)
{
    return socks5_parse_greeting(&request->is_connect, bytes, length);
}

static ssize_t parse_reply(struct socks_request *request, const uint8_t *bytes, size_t length)
{
    (void)request;
    return socks5_reply_length(bytes, length);
}

/* A parent is asked for just the host that was judged. */
static void check_sent_on(const uint8_t *data, size_t size)
{
    struct socks_request request;
    struct socks_request again;
    struct host host;
    struct text sent = {0};
    if (socks5_parse_request(&request, data, size) <= 0)
        return;
    if (!request.name.bytes)
        host_from_address(&host, &request.address);
    else if (!host_parse(&host, request.name.bytes, request.name.length))
        return;
    socks5_write_request(&sent, &host, request.port);
    assert(socks5_parse_request(&again, (uint8_t *)sent.bytes, sent.length) ==
           (ssize_t)sent.length);
    assert(again.is_connect && again.port == request.port);
    if (host.is_address)
        assert(!again.name.bytes &&
               memcmp(&again.address, &host.address, sizeof host.address) == 0);
    else
        assert(again.name.length == strlen(host.name) && starts_with(again.name.bytes, host.name));
    text_free(&sent);
}

static void check(parser *parse, const uint8_t *data, size_t size)
{
    struct socks_request whole = {0};
    ssize_t length = parse(&whole, data, size);
    assert(length <= (ssize_t)size && (size < 521 || length != WIRE_INCOMPLETE));
    if (length > 0 && whole.name.bytes)
        assert(whole.name.length <= 255 &&
               whole.name.bytes + whole.name.length < (const char *)data + length);
    for (size_t split = 1; split < size && split < 530; split++) {
        struct socks_request part = {0};
        uint8_t *exact = memcpy(malloc(split), data, split);
        ssize_t found = parse(&part, exact, split);
        if (length > 0)
            assert(found == ((ssize_t)split < length ? WIRE_INCOMPLETE : length));
        else
            assert(found == length || found == WIRE_INCOMPLETE);
        if (found > 0)
            assert(part.port == whole.port && part.is_connect == whole.is_connect &&
                   part.name.length == whole.name.length &&
                   memcmp(&part.address, &whole.address, sizeof part.address) == 0);
        free(exact);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check(socks4_parse_request, data, size);
    check(parse_greeting, data, size);
    check(socks5_parse_request, data, size);
    check(parse_reply, data, size);
    check_sent_on(data, size);
    return 0;
}
