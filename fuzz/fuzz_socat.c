/* socat's addresses: what is accepted is complete, and no unknown option is passed over. */
#include <assert.h>
#include <string.h>

#include "base/base.h"
#include "fuzz/harness.h"
#include "netbridge/socat/socat.h"

static void check_complete(const struct socat_address *address)
{
    const struct endpoint *endpoint = &address->endpoint;
    enum socat_kind kind = address->kind;
    bool is_unix = kind == SOCAT_UNIX_LISTEN || kind == SOCAT_UNIX_CONNECT;
    assert(is_unix == (endpoint->unix_path && *endpoint->unix_path));
    assert((kind == SOCAT_TCP || kind == SOCAT_PROXY) == (endpoint->host.name[0] != '\0'));
    assert((kind == SOCAT_PROXY) == (address->beyond.port && address->beyond.host.name[0]));
    assert(kind == SOCAT_PROXY || !address->credentials);
    assert(is_unix || kind == SOCAT_STDIO || kind == SOCAT_PROXY || endpoint->port);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct socat_address address;
    struct error error = {0};
    struct text longer = {0};
    char *text = strndup((const char *)data, size);
    text_printf(&longer, "%s,unknown=secret", text);
    if (socat_parse_address(&address, text, &error) == 0) {
        check_complete(&address);
        assert(socat_parse_address(&address, longer.bytes, &error) < 0);
        assert(strstr(error.text, "\"unknown\"") && !strstr(error.text, "secret"));
    }
    assert(error.text[0]);
    text_free(&longer);
    free(text);
    return 0;
}
