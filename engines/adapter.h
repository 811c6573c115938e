/* What differs between container engines. Each is one row, in a file of its own; see also
 * engines/stores.h. */
#pragma once

#include "base/bridge.h"
#include "base/resolv_conf.h"
#include "engines/container.h"

/*
 * While a container is being created, its engine's API does not answer, so the runtime reads the
 * engine's files. Those of one container are in a directory STORE/ID, and `store` ends in a slash.
 */
struct adapter {
    const char *name;     /* as in the path of its socket */
    const char *socket;   /* the usual one */
    const char *files_in; /* what follows STORE/ID in the path of a file that it mounts */

    /* Each may be NULL. The caller frees what they return, which is NULL if they do not know. */

    /* A directory STORE/ID that is there for just as long as the container. `store` may be NULL. */
    char *(*directory_of)(const char *store, const char *bundle, const char *id);
    /* Whether it made this container, by what no image can supply. `store` may be NULL. */
    bool (*has_made)(const char *store, const char *bundle, const char *id);
    /* Names its image in a request to the compiler, as compiler/read_operations.h says. */
    void (*name_stored_image)(const char *store, const char *bundle, const char *id,
                              json_object *request);
    /* Adds {"id", "name"} for the containers of such a STORE; with an `id`, for that one alone. */
    void (*list_stored)(const char *store, const char *id, json_object *containers);
    /* Its "Config", where its files tell that. In its "Env", the operator's come before the
     * image's. */
    json_object *(*stored_config)(const char *store, const char *id);
    /* What `inspect` says of a "container" or an "image", for an engine with no API to ask. */
    json_object *(*inspect_by_command)(const char *store, const char *kind, const char *id);
    /* Adds what --add-host gave the container. */
    void (*add_stored_hosts)(const char *store, const char *id, struct hosts *hosts);
    /* Marks those of the entries in its hosts file whose address the engine chose. */
    void (*mark_stored_hosts)(const char *store, const char *id, struct bridges *bridges,
                              struct hosts *hosts);
    /* The text of a resolv.conf that it made, unless a container may have changed that. */
    char *(*read_resolv_conf)(const char *path, bool is_fresh);
    /*
     * These set a spec's DNS from what the engine wrote. The first is for a container that has not
     * run since, on the network of the container `owner`; `conf` is from that text, or NULL.
     */
    void (*describe_stored_dns)(const char *store, const char *owner,
                                const struct resolv_conf *conf, struct bridges *bridges,
                                struct spec *spec);
    void (*describe_dns)(const struct container *container, struct spec *spec);
};

extern const struct adapter adapter_docker, adapter_podman;
/* It ends with NULL. */
extern const struct adapter *const adapters[];

/* The STORE of a container's directory. The caller frees it. */
char *adapter_store_of(const char *directory);
/* The one that a socket's path names; else Docker, whose API the others copy. */
const struct adapter *adapter_of_socket(const char *socket);
/* The one that keeps a container's file at `path`, or NULL. Points `id` into `path`. */
const struct adapter *adapter_of_file(const char *path, const char **id);
