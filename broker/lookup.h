/* A name's addresses, from the sandbox's own resolver. Asking also renews their grants. */
#pragma once

#include "broker/broker.h"

#define LOOKUP_ADDRESSES_MAX 12

struct lookup {
    struct evdns_base *dns; /* while it is under way */
    char name[NAME_LEN_MAX + 1];
    struct addr found[LOOKUP_ADDRESSES_MAX]; /* those of IPv4 first */
    size_t count;
    bool asks_for_ipv6;
    void (*on_done)(void *context);
    void *context;
};

/* The caller has set its name and its callback. That is called later, unless this returns false. */
bool lookup_begin(struct lookup *lookup);
/* Not from inside libevent's loop, which may be about to deliver the answer. */
void lookup_end(struct lookup *lookup);
