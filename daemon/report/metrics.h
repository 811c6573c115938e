/* Gathers the counters of protocol/metrics.h. Others put them into words. */
#pragma once

#include "base/json.h"

/* Fills in the reply to a "metrics" request. */
void metrics_describe(json_object *reply);
/* Keeps the file of `metrics-file` up to date. Without that key, it sets no timer. */
void metrics_start(void);
