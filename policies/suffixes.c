#include "policies/suffixes.h"

#include <libpsl.h>

#include "base/addr.h"
#include "base/util.h"

bool suffix_is_private_use(const char *name)
{
    static const char *const domains[] = {"internal", "local", "lan", "test", "home.arpa"};

    for (size_t i = 0; i < COUNT(domains); i++)
        if (strcmp(name, domains[i]) == 0)
            return true;
    return false;
}

/*
 * The built-in list needs no file, so the confined processes and a host without one all agree. The
 * list has wildcards of its own, as in *.sch.uk, so a name below is asked about too.
 */
static bool is_suffix(const char *name, int sections)
{
    char below[NAME_LEN_MAX + sizeof("_.")];

    snprintf(below, sizeof(below), "_.%s", name);
    return !suffix_is_private_use(name) &&
           (!strchr(name, '.') || psl_is_public_suffix2(psl_builtin(), name, sections) ||
            psl_is_public_suffix2(psl_builtin(), below, sections));
}

bool suffix_takes_wildcard(const char *name)
{
    return !is_suffix(name, PSL_TYPE_ICANN);
}

bool suffix_is_shared(const char *name)
{
    return is_suffix(name, PSL_TYPE_ANY);
}
