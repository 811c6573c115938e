/* Under which domains anyone can get a name, by the Public Suffix List that libpsl has built in. */
#pragma once

#include <stdbool.h>

/* Whether a wildcard may stand directly over `name`: it is no suffix of ICANN's, such as co.uk. */
bool suffix_takes_wildcard(const char *name);
/* Whether it is such a suffix, or one whose owner hands out names, such as github.io. */
bool suffix_is_shared(const char *name);
/* Whether `name` is one of the domains that are kept for private use. */
bool suffix_is_private_use(const char *name);
