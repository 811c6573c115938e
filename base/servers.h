/* A list of nameservers. */
#pragma once

#include "base/addr.h"

#define SERVERS_MAX 8

struct server_list {
    struct endpoint at[SERVERS_MAX];
    size_t count;
};

int server_list_add(struct server_list *servers, const char *text);
/* Those that it can read, of a list with spaces, which may be NULL. */
struct server_list server_list_of(const char *list);
bool server_list_has(const struct server_list *servers, const struct endpoint *server);
