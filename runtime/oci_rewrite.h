/* The changes that confine an OCI runtime config. Nothing here touches a file. */
#pragma once

#include "runtime/oci.h"

#define OCI_HOOK_ARGUMENT "postern-hook"

/* Refuses capabilities that are neither harmless nor `permitted`. */
int oci_check_capabilities(uint64_t set, uint64_t permitted, struct error *error);
/* For the first process, and for each `exec`. */
int oci_confine_process(json_object *process, uint64_t permitted, struct error *error);
void oci_set_variable(json_object *process, const char *name, const char *value);
/* Shows a process the policy `*`, so that an image's own firewall stands
 * down, and $POSTERN_INFO. */
void oci_set_environment(json_object *process, bool has_info);

/* A new mount, with the options of `mount`. */
json_object *oci_mount_like(json_object *mount, const char *source, const char *destination,
                            bool is_writable);

struct oci_plan {
    uint64_t permitted;      /* capabilities */
    const char *hook;        /* this program */
    const char *sources;     /* of the policy, to be saved */
    const char *stand_in;    /* a file to show at OCI_POLICY_FILE, or NULL */
    const char *info;        /* a directory to show at PATH_AGENT_INFO, or NULL */
    bool hides_info;         /* it gets no $POSTERN_INFO all the same */
    json_object *shared[2];  /* mounts to make read-only, or NULL */
    bool is_build;           /* what it sees may end up in a layer, so its environment stays */
    bool routes_hook_errors; /* to the runtime's standard error, which must be a pipe */
};

/* Refuses a container that could undo its sandbox. A second rewrite changes nothing. */
int oci_rewrite(json_object *config, const struct oci_plan *plan, struct error *error);
/* The policy's sources as an earlier oci_rewrite() of this config saved them, or NULL. */
const char *oci_saved_sources(json_object *config);
