/* Tells the resolver when the host's nameservers or its addresses change. */
#pragma once

#include "base/util.h"

int host_changes_start(struct error *error);
/* Reads resolv.conf again: a mount over it gives no notice. */
void host_changes_look(void);
