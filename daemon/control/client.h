/* One request on the control socket, and its reply. protocol/control.h describes the framing. */
#pragma once

#include <sys/socket.h>

#include "daemon/daemon.h"
#include "protocol/spec.h"

/* Its handler fills in `reply`, and then calls client_reply(), now or later. */
struct client {
    json_object *request, *reply;
    struct spec asked;   /* the request, read */
    int passed_fd;       /* or -1 */
    int request_file;    /* the whole of a long request, or -1 */
    int reply_file;      /* more keys for the reply, or -1 */
    struct ucred caller; /* root, or else one of `reader-group` */
    bool only_tries;     /* an edit is checked, and not made */

    int fd;
    struct event *event, *listener;
    uint32_t length; /* of the request */
    char *buffer;
    size_t size, done;
};

/* A handler returns 0, a negative errno (-EINVAL for bad usage or a bad policy), or this. */
#define REPLIES_LATER 1
typedef int handler(struct client *client, struct error *error);

/* Takes over a connection. While there are too many, `listener` is switched off. */
struct client *client_new(int fd, struct event *listener);
void client_free(struct client *client);
/* How many of them are not root. */
size_t client_reader_count(void);
/* Calls `on_ready` once, with EV_TIMEOUT if the client is too slow. */
void client_wait(struct client *client, short what, event_callback_fn on_ready);

/* A file with the whole request, or a negative errno. */
int client_open_request(const struct client *client);
void client_warn(struct client *client, const char *format, ...) PRINTF(2);
/* Makes the reply a failure, with a negative errno. What else it holds is still sent. */
void client_fail(struct client *client, int code, const struct error *error);
/* Takes a `struct client`, in the form of a done_fn. */
void client_reply(void *arg);
