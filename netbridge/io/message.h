/* Reads one message from a socket, and not a byte of what follows it. */
#pragma once

#include "base/base.h"
#include "netbridge/wire/wire.h"

enum reading { READ_WHOLE, READ_PART, READ_MALFORMED, READ_TOO_LONG, READ_ENDED };

/* A parser's verdict on the bytes, of which it has seen the first `checked` before. */

/* Adds what has arrived of the message to `message`. READ_ENDED stands for a reset too. */
enum reading read_message(int fd, struct text *message, message_length *measure);
