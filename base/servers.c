#include "base/servers.h"

#include "base/util.h"

int server_list_add(struct server_list *servers, const char *text)
{
    if (servers->count == SERVERS_MAX)
        return -E2BIG;
    int err = endpoint_parse(text, PORT_DNS, &servers->at[servers->count]);

    servers->count += !err;
    return err;
}

struct server_list server_list_of(const char *list)
{
    AUTO_FREE char *copy = list ? xstrdup(list) : NULL;
    struct server_list servers = {0};

    for (char *rest = copy; rest;)
        server_list_add(&servers, strsep(&rest, " ,\t\n"));
    return servers;
}

bool server_list_has(const struct server_list *servers, const struct endpoint *server)
{
    for (size_t i = 0; i < servers->count; i++)
        if (endpoint_compare(&servers->at[i], server) == 0)
            return true;
    return false;
}
