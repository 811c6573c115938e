/* The requests of `postern quarantine`. */
#pragma once

#include "daemon/control/client.h"

/* For a "name", a stopped "container_id", or "is_fleet" with any labels; perhaps with "undo". */
handler quarantining_order;
handler quarantining_list;
