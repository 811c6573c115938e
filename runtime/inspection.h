/* Root's side of protocol/inspector_link.h. */
#pragma once

#include "runtime/bundle_state.h"

/* Root waits this long for the inspector and its compiler, in all. */
#define INSPECTION_SECONDS_MAX 60
#define INSPECTION_QUESTIONS_MAX 10000

/*
 * Has a step of inspector/steps.h done, by processes that are started for it. `request` may be
 * NULL. The caller puts `result`, and must check it.
 */
int inspect(const char *op, json_object *request, struct bundle *bundle, json_object **result,
            struct error *error);
/* Answers questions until the result comes. */
int inspection_follow(int link, int timeout_ms, struct bundle *bundle, json_object **result,
                      struct error *error);
