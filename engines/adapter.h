/* What differs between container engines. Each is one row, in a file of its own. */
#pragma once

#include "engines/container.h"

#define ENGINE_FILE_MAX (32U << 20)

/*
 * While a container is being created, its engine's API does not answer, so the runtime reads the
 * engine's files. Those of one container are in a directory STORE/ID, and `store` ends in a slash.
 */
struct adapter {
    const char *name;     /* as in the path of its socket */
    const char *socket;   /* the usual one */
    const char *files_in; /* what follows STORE/ID in the path of a file that it mounts */
    /* Its builder stops reading a step's output when the step ends, but shows the runtime's. */
    bool drops_late_output;

    /* Each may be NULL. The caller frees what they return, which is NULL if they do not know. */

    /* A directory STORE/ID that is there for just as long as the container. `store` may be NULL. */
    char *(*home_of)(const char *store, const char *bundle, const char *id);
    /* Whether it made this container, by what no image can supply. `store` may be NULL. */
    bool (*has_made)(const char *store, const char *bundle, const char *id);
    /* Adds its image's configurations, as engines/image.h does. False if they cannot be learnt. */
    bool (*add_stored_image)(const char *store, const char *bundle, const char *id,
                             json_object *configs);
    /* Its variables, where the engine stores the operator's in front of the image's. */
    json_object *(*stored_variables)(const char *store, const char *id);
    /* Whether this is a RUN step of one of its builders. `store` may be NULL. */
    bool (*is_build_step)(const char *store, const char *bundle, const char *id);
    /* Adds {"id", "name"} for the containers of such a STORE; with an `id`, for that one alone. */
    void (*list_stored)(const char *store, const char *id, json_object *containers);
    /* Sets a spec's image and labels, as far as its files tell them. */
    void (*describe_stored_labels)(const char *store, const char *id, struct spec *spec);
    /* What `inspect` says of a "container" or an "image", for an engine with no API to ask. */
    json_object *(*inspect_by_command)(const char *store, const char *kind, const char *id);
    /* Adds what --add-host gave the container. */
    void (*add_stored_hosts)(const char *store, const char *id, struct hosts *hosts);
    /* Marks those of the entries in its hosts file whose address the engine chose. */
    void (*mark_stored_hosts)(const char *store, const char *id, struct hosts *hosts);
    /*
     * These set a spec's DNS from what the engine wrote. The first is for a container that has not
     * run since, with its resolv.conf at `path`, in the directory of the container `owner`.
     */
    void (*describe_stored_dns)(const char *store, const char *owner, const char *path, bool is_own,
                                struct spec *spec);
    void (*describe_dns)(const struct container *container, struct spec *spec);
};

extern const struct adapter adapter_docker, adapter_podman;
/* It ends with NULL. */
extern const struct adapter *const adapters[];

/* The STORE of a container's home. The caller frees it. */
char *adapter_store_of(const char *home);
/* The one that a socket's path names; else Docker, whose API the others copy. */
const struct adapter *adapter_of_socket(const char *socket);
/* The one that keeps a container's file at `path`, or NULL. Points `id` into `path`. */
const struct adapter *adapter_of_file(const char *path, const char **id);
