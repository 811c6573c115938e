#include "protocol/hosts.h"

#include <ctype.h>

#include "base/file.h"

#define HOSTS_BYTES_MAX (16U << 20)

void hosts_free(struct hosts *hosts)
{
    while (hosts->count > 0)
        free(hosts->at[--hosts->count].name);
    free(TAKE(hosts->at));
}

void hosts_add(struct hosts *hosts, const char *name, const char *address)
{
    AUTO_FREE char *lower = xstrdup(name);
    struct addr addr;

    for (char *c = lower; *c; c++)
        *c = (char)(c[0] == '.' && !c[1] ? '\0' : tolower((unsigned char)*c));
    /* Block lists send names to 0.0.0.0, which the kernel would take for loopback. */
    if (!name_is_plain(lower) || addr_parse(address, &addr) ||
        (addr_is_loopback(&addr) && addr.words[3] == 0))
        return;
    ARRAY_ADD(hosts, (struct host){.name = TAKE(lower), .addr = addr});
}

void hosts_add_text(struct hosts *hosts, const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);

    for (char *rest = copy; rest;) {
        char *line = strsep(&rest, "\n"), *words = NULL;

        line[strcspn(line, "#")] = '\0';
        const char *address = strtok_r(line, " \t\r", &words);

        for (const char *name; address && (name = strtok_r(NULL, " \t\r", &words));)
            hosts_add(hosts, name, address);
    }
}

void hosts_add_own(struct hosts *hosts)
{
    AUTO_FREE char *text = NULL;

    if (file_read("/etc/hosts", HOSTS_BYTES_MAX, &text, NULL) == 0)
        hosts_add_text(hosts, text);
}

bool hosts_have(const struct hosts *hosts, const struct host *host)
{
    ARRAY_EACH (other, hosts)
        if (addr_equal(&other->addr, &host->addr) && strcmp(other->name, host->name) == 0)
            return true;
    return false;
}
