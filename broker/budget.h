/*
 * The broker's two budgets. Descriptors are shared out once, as counts. Memory is measured, since
 * most of it is OpenSSL's and nghttp2's, and the broker takes on less as it fills.
 */
#pragma once

#include "base/util.h"

#define CLIENTS_MAX 512
#define PLACES_MAX (2 * CLIENTS_MAX) /* for requests at servers: see broker/places.h */

enum pressure {
    PRESSURE_NONE,
    PRESSURE_HIGH,   /* a connection gets no second request under way */
    PRESSURE_FULL,   /* no connection is accepted */
    PRESSURE_EXCESS, /* the request that holds the most is ended */
};

struct budget {
    size_t clients, places, servers; /* the most of each */
    enum pressure pressure;          /* as it was last measured */
};

extern struct budget budget;

/* Sets the process's limits. Under a low limit on descriptors, each count is lower. */
void budget_start(void);
/* It is cheap unless the heap is large. With `is_exact`, no earlier result is used again. */
enum pressure budget_measure(bool is_exact);
/* What a stream may have under way beyond its first window, where it `had` some already. */
size_t budget_widen(size_t had, size_t wanted);
void budget_narrow(size_t had);
