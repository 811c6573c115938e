/* The way that a path takes. */
#pragma once

#include "base/array.h"

/*
 * Every directory that opening `path` looks into, through its links, and last the file itself. None
 * has a link in it, and the last ones need not exist. Whoever can change one chooses the file.
 */
int path_trail(const char *path, struct texts *steps);
/* The same, with the links that it goes through. No directory in their paths is a link. */
int path_trail_links(const char *path, struct texts *steps, struct texts *links);
