/* Calls to postern-compiler, for which the loop does not wait. */
#pragma once

#include "daemon/daemon.h"
#include "protocol/compiler_link.h"

/* The caller sets the first five, and the call's `request`. It frees the call and the inputs. */
struct compilation {
    struct compiler_call call;
    struct message_fds inputs;
    struct error *error;
    void (*done)(void *arg, int err); /* called once, from the loop */
    void *arg;

    struct event *watch, *timer;
    unsigned tries;
    int sending_err;
    pid_t server;
};

void compilation_start(struct compilation *compilation);
