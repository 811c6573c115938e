/* A container, as its engine describes it and as the kernel sees it. */
#pragma once

#include <sys/types.h>

#include "confine/hardening.h"
#include "confine/holdings.h"
#include "engines/stores.h"
#include "protocol/spec.h"

struct container {
    char *socket;           /* its engine's */
    json_object *inspected; /* owns the four below */
    json_object *config, *host_config;
    const char *id, *name;
    pid_t pid; /* 0 unless it runs */
    /* After container_open(). */
    int cgroup, netns, proc;
    uint64_t cgroup_id;
};

#define CONTAINER_INIT ((struct container){.cgroup = -1, .netns = -1, .proc = -1})

void container_free(struct container *container);
#define AUTO_CONTAINER AUTO(container_free)

/* A name or id without its slash. NULL for what could not be part of a URL's path. */
const char *container_plain_name(const char *name);
/* Adds {"id", "name"} to an array. */
void containers_add(json_object *containers, const char *id, const char *name);

/* Asks one engine. -ENXIO if it has no such container. */
int container_inspect(const char *socket, const char *name, struct container *container,
                      struct error *error);
/* As a spec's `engine_dir`, or NULL. The caller frees it. */
char *container_engine_dir(const struct container *container);
/* Opens its cgroup, its network namespace, and its first process's directory in /proc. */
int container_open(struct container *container, struct error *error);
/* Whether its first process shares our namespace of this kind ("pid", "net"). */
enum sharing container_namespace(const struct container *container, const char *kind);
bool container_has_restart_policy(const struct container *container);
/* Its mount table, for getmntent(), or NULL. */
FILE *container_mount_table(const struct container *container);
/* The daemon's `show` of its sandbox. -ENXIO if the daemon answers that there is none. */
int container_sandbox(const struct container *container, json_object **shown, struct error *error);
/* Adds what --add-host gave. "host-gateway" needs the engine's `socket`, which may be NULL. */
void container_add_extra_hosts(json_object *host_config, const char *socket, struct hosts *hosts);
/* The container whose network this "HostConfig" joins, or NULL. */
const char *container_joined(json_object *host_config);
/* The "HostConfig" that set up its network. If that is another container's, `owner` holds it. */
json_object *container_network_config(const struct container *container, struct container *owner);
/* Sets what --dns and --dns-search gave. */
void container_add_dns_options(json_object *host_config, struct spec *spec);
/* Sets the image and the labels, from the "Config" of a container and, unless NULL,
 * of its image. */
void container_describe_labels(json_object *config, json_object *image_config, struct spec *spec);
