/* Messages to the daemon. Nothing here waits for it. */
#pragma once

#include "resolver/resolver.h"

/* Returns whether the message was sent. */
bool uplink_try(const struct link_message *message);
/* Sends LINK_DONE, now or as soon as the daemon reads. Serial 0 asks for none. */
void uplink_done(uint32_t serial);
