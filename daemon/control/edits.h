/* The requests that change a live sandbox's policy. */
#pragma once

#include "daemon/control/client.h"
#include "daemon/registry.h"

/* "update", "reload", "narrow", "reset", "allow" and "revoke": see compiler/edits.h. */
handler edits_edit;
/* For a container that has not run yet: replaces its hosts entries and its DNS. */
handler edits_network;

/* Adds the sandbox to a reply, and warns if it is unrestricted. */
void edits_announce(struct client *client, const struct sandbox *sandbox);
/* Warns if its policy needs the broker, and its clients were not made to trust that. */
void edits_warn_of_trust(struct client *client, const struct sandbox *sandbox);
