/* The control socket: who may talk to the daemon, and reading their requests. */
#pragma once

#include "base/util.h"

/* Sets postern.readers. */
int server_find_readers(struct error *error);
/* Binds the socket. Callers wait in its queue until the event loop runs. */
int server_start(struct error *error);
