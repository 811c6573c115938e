/* The requests with which a sandbox begins and ends. */
#pragma once

#include "daemon/control/client.h"

handler attaching_attach;
/* For a sandbox that is about to start: whether its clients should be made to trust a broker. */
handler attaching_plan;
handler attaching_detach;
