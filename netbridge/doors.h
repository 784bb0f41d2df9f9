/* The places at which nsbox listens, and where each leads. */
#pragma once

#include "conf/policy.h"

enum { MAX_DOORS = 512, DNS_PORT = 53 };

enum door_kind {
    DOOR_PROXY,
    DOOR_NAMES, /* the name stub, over UDP */
    DOOR_NAMES_TCP,
    DOOR_DIRECT,  /* to `host` at the same port, if the rules agree */
    DOOR_BRIDGE,  /* to `target` */
    DOOR_PUBLISH, /* outside, to `inside_port` */
};

struct door {
    enum door_kind kind;
    struct address address;
    uint16_t port;
    const struct host *host;
    const struct endpoint *target;
    uint16_t inside_port;
    const char *origin;
    int fd; /* -1 until it is open, and for good if it needs an IPv6 that is not there */
};
typedef ARRAY(struct door) door_array;

/* The ports that a rule without a port stands for: 80, 443, 22 and each that any rule names. */
struct port_set {
    ARRAY(uint16_t) list;
    uint8_t *members;
};

/* Every address in it is local inside. The first is given to `lo`, and the rest to names. */
extern const struct address_range stand_in_range;

void port_set_open(struct port_set *ports, const struct network_policy *policy);
void port_set_add(struct port_set *ports, uint16_t port);
void port_set_close(struct port_set *ports);

/* The doors that must be open when the command starts. They point into the policy. */
int doors_plan(door_array *doors, const struct network_policy *policy, struct error *error);
/* Adds those of an allow rule, unless their places are taken. False if they do not all fit. */
bool doors_add_rule(door_array *doors, const struct domain_rule *rule,
                    const struct port_set *ports);

/* Whether the door's address must first be given to `lo`. */
bool door_needs_address(const struct door *door);
/* Binds and listens. Takes the socket, which may be -1 with errno set. */
int door_open(struct door *door, int fd, struct error *error);
