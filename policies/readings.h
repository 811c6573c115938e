/*
 * The ways in which servers read an odd path, such as one with a dot segment. A request may pass
 * through several servers, so each way is also applied to the results of all the others.
 */
#pragma once

#include "base/array.h"

#define READINGS_MAX 64

/*
 * Fills `readings` with paths as they could be sent, the first of which is `path` itself. False if
 * they cannot all be listed, or if one leads above the root, where a proxy may have put anything.
 */
bool readings_list(const char *path, size_t len, struct texts *readings);
