/* hosts(5) entries. */
#pragma once

#include "base/addr.h"
#include "base/array.h"

#define HOSTS_LOCALHOST "127.0.0.1 localhost\n::1 localhost\n"

struct host {
    char *name;
    struct addr addr;
    bool is_engines; /* its engine chose the address, as for --link */
    bool is_barred;  /* the container's author chose it, and a ceiling does not cover it */
};

struct hosts ARRAY(struct host);

void hosts_free(struct hosts *hosts);
/* Adds one, unless its name or its address is malformed. */
void hosts_add(struct hosts *hosts, const char *name, const char *address);
/* Adds every entry of a file's text. Never give it text that a sandbox could have written. */
void hosts_add_text(struct hosts *hosts, const char *text);
/* Adds the host's own /etc/hosts. */
void hosts_add_own(struct hosts *hosts);
bool hosts_have(const struct hosts *hosts, const struct host *host);
