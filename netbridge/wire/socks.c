/* The SOCKS messages of a client, and those for a parent proxy. */
#include "netbridge/wire/wire.h"

#include <string.h>

enum { COMMAND_CONNECT = 1, PASSWORD_VERSION = 1, MAX_STRING = 255 };
enum { TYPE_IPV4 = 1, TYPE_NAME = 3, TYPE_IPV6 = 4 };

/* The offset after the NUL of the string that starts at `start`. */
static ssize_t string_end(const uint8_t *bytes, size_t length, size_t start)
{
    size_t string_length = strnlen((const char *)bytes + start, length - start);
    if (string_length > MAX_STRING)
        return WIRE_MALFORMED;
    return start + string_length < length ? (ssize_t)(start + string_length + 1) : WIRE_INCOMPLETE;
}

/* Version, command, port, address, user; in 4a the address is 0.0.0.x, and a name follows. */
ssize_t socks4_parse_request(struct socks_request *request, const uint8_t *bytes, size_t length)
{
    if (length && bytes[0] != SOCKS_VERSION_4)
        return WIRE_MALFORMED;
    if (length < 8)
        return WIRE_INCOMPLETE;
    *request = (struct socks_request){.is_connect = bytes[1] == COMMAND_CONNECT,
                                      .port = wire_read_16(bytes + 2),
                                      .address = address_from_ipv4(bytes + 4)};
    ssize_t start = string_end(bytes, length, 8);
    if (start <= 0 || bytes[4] || bytes[5] || bytes[6] || !bytes[7])
        return start;
    ssize_t end = string_end(bytes, length, (size_t)start);
    if (end > 0)
        request->name = (struct span){(const char *)bytes + start, (size_t)(end - start - 1)};
    return end;
}

/* Version, number of methods, methods. */
ssize_t socks5_parse_greeting(bool *needs_no_password, const uint8_t *bytes, size_t length)
{
    if (length && bytes[0] != SOCKS_VERSION_5)
        return WIRE_MALFORMED;
    if (length < 2 || length - 2 < bytes[1])
        return WIRE_INCOMPLETE;
    *needs_no_password = memchr(bytes + 2, SOCKS_NO_PASSWORD, bytes[1]);
    return 2 + bytes[1];
}

/* Version, command, zero, type of host, host, port. */
ssize_t socks5_parse_request(struct socks_request *request, const uint8_t *bytes, size_t length)
{
    if (length && bytes[0] != SOCKS_VERSION_5)
        return WIRE_MALFORMED;
    if (length < 5)
        return WIRE_INCOMPLETE;
    uint8_t type = bytes[3];
    if (bytes[2] || (type != TYPE_IPV4 && type != TYPE_NAME && type != TYPE_IPV6))
        return WIRE_MALFORMED;
    const uint8_t *host = bytes + 4;
    size_t host_size = type == TYPE_NAME ? 1U + host[0] : type == TYPE_IPV4 ? 4 : 16;
    if (length < 4 + host_size + 2)
        return WIRE_INCOMPLETE;
    *request = (struct socks_request){.is_connect = bytes[1] == COMMAND_CONNECT,
                                      .port = wire_read_16(host + host_size)};
    if (type == TYPE_NAME)
        request->name = (struct span){(const char *)host + 1, host[0]};
    else if (type == TYPE_IPV4)
        request->address = address_from_ipv4(host);
    else
        memcpy(request->address.bytes, host, host_size);
    return (ssize_t)(4 + host_size + 2);
}

static void add_byte(struct text *text, size_t value)
{
    text_add_bytes(text, &(uint8_t){(uint8_t)value}, 1);
}

static void add_counted(struct text *text, const char *bytes, size_t length)
{
    add_byte(text, length);
    text_add_bytes(text, bytes, length);
}

void socks5_write_greeting(struct text *text, bool has_password)
{
    static const char methods[] = {SOCKS_NO_PASSWORD, SOCKS_PASSWORD};
    add_byte(text, SOCKS_VERSION_5);
    add_counted(text, methods, has_password ? 2 : 1);
}

void socks5_write_password(struct text *text, const char *credentials, size_t user_length)
{
    const char *password = credentials + user_length + 1;
    add_byte(text, PASSWORD_VERSION);
    add_counted(text, credentials, user_length);
    add_counted(text, password, strlen(password));
}

void socks5_write_request(struct text *text, const struct host *host, uint16_t port)
{
    static const uint8_t start[] = {SOCKS_VERSION_5, COMMAND_CONNECT, 0};
    text_add_bytes(text, start, sizeof start);
    if (host->is_address) {
        size_t size = address_is_ipv4(&host->address) ? 4 : 16;
        add_byte(text, size == 4 ? TYPE_IPV4 : TYPE_IPV6);
        text_add_bytes(text, host->address.bytes + sizeof host->address - size, size);
    } else {
        add_byte(text, TYPE_NAME);
        add_counted(text, host->name, strlen(host->name));
    }
    add_byte(text, port >> 8);
    add_byte(text, port);
}

/* A reply has the form of a request, with its code in the place of the command. */
ssize_t socks5_reply_length(const uint8_t *bytes, size_t length)
{
    if (length >= 2 && bytes[0] == SOCKS_VERSION_5 && bytes[1] != SOCKS_CONNECTED)
        return 2;
    return socks5_parse_request(&(struct socks_request){0}, bytes, length);
}
