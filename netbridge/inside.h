/* Both ends of the channel on which init hands out sockets of the sandbox's network namespace. */
#pragma once

#include "netbridge/doors.h"

/* In init: opens the doors that lie inside, and passes them out. */
int inside_send_doors(int channel, door_array *doors, struct error *error);
/* Outside: fills in their descriptors. */
int inside_receive_doors(int channel, door_array *doors, struct error *error);
/* Outside: an unbound TCP or routing socket. Init answers at once, so this blocks. */
int inside_socket(int channel, int family);
