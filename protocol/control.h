/*
 * The control socket, from the client's side. A connection carries one message and one reply, each
 * a 32-bit length in host order and then a JSON object. The message is {"version", "request"}, and
 * daemon/control/requests.c lists the requests.
 *
 * What is long goes beside these in a file, so that the daemon's loop need not read it: a whole
 * request, of which the message then holds all but the policy's texts; or more keys of the reply.
 */
#pragma once

#include "protocol/spec.h"

/* Before the "op" of an edit that is only to be checked. */
#define CONTROL_TRY "try-"
#define CONTROL_INLINE_MAX (16U << 10)
#define CONTROL_MESSAGE_MAX (128U << 20)

/* {"op": op} */
json_object *control_request(const char *op);
/* The same, with the request's part of a spec. */
json_object *control_request_for(const char *op, const struct spec *spec);

/*
 * Sends `request`, with `fd` unless that is negative. `reply` may be NULL, and is set for any
 * answer: a failure may have done part of the work. It fails with -ECOMM if no answer came, or with
 * the daemon's own code. Two of those are meant for callers: -EINVAL for bad usage or a refused
 * policy, and -ENXIO where no sandbox has that name.
 */
int control_call(json_object *request, int fd, json_object **reply, struct error *error);

/* An array of the live sandboxes' "name", "id", "cgroup", "container_id" and "home". */
int control_list(json_object **sandboxes, struct error *error);

bool control_daemon_runs(void);
/* Starts the daemon unless it runs, and waits until it answers. */
int control_start_daemon(struct error *error);
