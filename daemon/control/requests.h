#pragma once

#include "daemon/control/client.h"

/* Carries out the client's request, which may be NULL or nonsense, and sees to the reply. */
void requests_handle(struct client *client);
