/* A Plan's struct identity, in the order in which it takes effect. Folders are those in /proc. */
#pragma once

#include "launcher/sandbox/init.h"

/* In nsbox, before init exists. */
int identity_join(const struct identity *identity, struct error *error);
/* In nsbox, for init's new user namespace. */
int identity_map(const struct identity *identity, int process, struct error *error);
/* In init, before it makes any file. */
int identity_assume(const struct identity *identity, int self, struct error *error);
/* In init, once the tree stands: leaves it with what the command is to have. */
int identity_settle(const struct init *init, int self, struct error *error);
