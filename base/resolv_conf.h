/* resolv.conf(5). */
#pragma once

#include "base/util.h"

#define RESOLV_CONF_BYTES_MAX (1U << 20)

/* Both lists have a space after each item, and are never NULL. */
struct resolv_conf {
    char *nameservers, *search;
    int err; /* why its file could not be read, or 0 */
};

/* `text` may be NULL. */
struct resolv_conf resolv_conf_parse(const char *text);
/* A file that cannot be read is empty. */
struct resolv_conf resolv_conf_read(const char *path);
void resolv_conf_free(struct resolv_conf *conf);
