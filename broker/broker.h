/*
 * postern-broker: one process for one sandbox, with one thread. It reads what that sandbox and its
 * servers send, and so holds no privilege, and no secret but those that the sandbox was lent.
 *
 *     lobby     accepts a redirected connection when there is room; intake sees what it opens as
 *     gate      judges each request; credentials swaps the secrets in
 *     screen    takes them out of the reply again, and notes what the host hands out
 *     upstream  finds a connection to the server; dial makes one
 *     exchange  joins a request and its response across two connections
 *     http1_client, http1_server, http2, tunnel   speak for one connection each, over conn
 *     loop      runs all of these, within the budget
 */
#pragma once

#include <event2/event.h>

#include "base/array.h"
#include "policies/policy.h"
#include "protocol/broker_link.h"

#define STREAMS_MAX 100    /* at once, on one connection of HTTP/2 */
#define OPENING_SECONDS 60 /* for a handshake or a request's head, from its first byte */
#define IDLE_SECONDS 300   /* for a connection with nothing under way */

struct lent_secret {
    char *placeholder;
    char *value;  /* NULL once it has been removed */
    char *header; /* one more that holds a credential, or NULL */
    char *user;   /* one more name that may stand beside it, or NULL */
    struct policy hosts;
};

struct broker {
    struct event_base *loop;
    uint64_t now_s; /* since boot */
    struct policy policy;
    struct ARRAY(struct lent_secret) secrets;
    uint32_t events_per_second;
    bool is_crowded; /* connections wait to be accepted */
    int purposes;    /* a map */
    int link;        /* to the daemon, or -1 */
};

extern struct broker broker;

/* Sends it to the daemon's log, or counts it as dropped. */
void broker_report(const struct log_event *event);
/* Adds the count of dropped events, and never waits. */
bool broker_tell(struct broker_message *message, const int *fds, size_t fd_count);
