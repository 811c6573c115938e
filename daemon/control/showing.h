/* The request for all that is known of one sandbox. */
#pragma once

#include "daemon/control/client.h"

handler showing_show;
