/*
 * A request needs a place before it goes to a server, and waits for one in its turn. A client's
 * connection always has a place for one, so a crowd of downloads never keeps a model waiting. Only
 * the further streams of HTTP/2 can wait.
 */
#pragma once

#include "broker/exchange.h"

/* If it returns false, the exchange waits. */
bool places_take(struct exchange *exchange);
/* The next that has waited and now has its place, or NULL. */
struct exchange *places_next(void);
/* For one whose client's side is about to leave, whether it has a place, waits, or neither. */
void places_leave(struct exchange *exchange);
