#include "netbridge/io/message.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "netbridge/wire/wire.h"

enum reading read_message(int fd, struct text *message, message_length *measure)
{
    char block[4096];
    size_t checked = message->length;
    ssize_t arrived = recv(fd, block, MIN(sizeof block, HTTP_HEAD_LIMIT - checked), MSG_PEEK);
    if (arrived <= 0)
        return arrived < 0 && errno == EAGAIN ? READ_PART : READ_ENDED;
    text_add_bytes(message, block, (size_t)arrived);
    ssize_t length = measure(message->bytes, message->length, checked);
    if (length == WIRE_MALFORMED)
        return READ_MALFORMED;
    if (length != WIRE_INCOMPLETE)
        text_cut(message, (size_t)length);
    size_t taken = message->length - checked;
    if (recv(fd, block, taken, 0) != (ssize_t)taken)
        return READ_ENDED;
    if (length != WIRE_INCOMPLETE)
        return READ_WHOLE;
    return message->length < HTTP_HEAD_LIMIT ? READ_PART : READ_TOO_LONG;
}
