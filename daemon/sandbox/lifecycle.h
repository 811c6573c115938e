/* How sandboxes begin and end. */
#pragma once

#include "daemon/control/client.h"
#include "daemon/registry.h"

/* From then on, a sandbox ends when its cgroup does. */
int lifecycle_start(struct error *error);
/* The same at once. With a spec, only those of its name or container.
 */
void lifecycle_catch_up(const struct spec *related);

/* -EPERM for any weakness, unless the operator has accepted that. */
int lifecycle_check_weak(const struct spec *spec, const struct texts *weaknesses,
                         struct error *error);
/* Confines the spec's cgroup, and may take over `spec` and `rules`. A failure leaves nothing
 * behind. */
int lifecycle_attach(struct spec *spec, struct rules *rules, int netns, struct sandbox **made,
                     struct error *error);
int lifecycle_detach(struct sandbox *sandbox, struct client *client, struct error *error);
/* Forgets a sandbox whose cgroup is gone, or whose programs are. */
void lifecycle_end(struct sandbox *sandbox);
/* Fills in a sandbox's config from its spec, and opens its DNS sockets on `dns_port` or any. */
int lifecycle_prepare(struct sandbox *sandbox, int netns, uint16_t dns_port, struct error *error);
