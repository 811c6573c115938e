/* Messages to the daemon. Nothing here waits for it. */
#pragma once

#include "resolver/resolver.h"

/* For events, which may be lost. Returns whether the message was sent. */
bool uplink_try(const struct link_message *message);
/* Sends LINK_DONE, now or as soon as the daemon reads. Serial 0 asks for none. */
void uplink_done(uint32_t serial);
/* Likewise for LINK_WANT_ENGINE, unless the daemon is far behind. */
bool uplink_want_engine(uint64_t sandbox, uint32_t serial);
