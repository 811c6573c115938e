/*
 * Between postern-runc and postern-inspector. Each packet of their SOCK_SEQPACKET pair carries a
 * JSON object in a sealed file, and perhaps one more descriptor.
 *
 * Root sends a request, with an "op" that inspector/main.c lists, and a link to a compiler. The
 * inspector may then send questions, each with an "ask" that runtime/answers.c lists. Its last
 * message is the result, which has an "error" if it is a failure.
 */
#pragma once

#include "base/json.h"

#define INSPECTOR_PROGRAM "postern-inspector"
#define INSPECTOR_STAND_IN "%s/postern-allowlist.txt" /* in the bundle */

/* `fd` may be negative. */
int inspector_send(int link, json_object *message, int fd);
/* -ECONNRESET if the peer has gone; -EBADMSG past CONTROL_MESSAGE_MAX. `fd` may stay as it is. */
int inspector_receive(int link, json_object **message, int *fd);
