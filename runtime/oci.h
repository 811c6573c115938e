/* What an OCI runtime config says. Nothing here touches a file. */
#pragma once

#include "base/json.h"
#include "base/paths.h"
#include "confine/hardening.h"

#define OCI_POLICY_VARIABLE "AGENT_ALLOWED_EGRESS"
#define OCI_POLICY_FILE PATH_AGENT_POLICY

/* The value of one entry of an environment, if it has this name; else NULL. */
const char *oci_value_of(json_object *entry, const char *name);
/* The last value of a variable in a process's environment, or NULL. */
const char *oci_variable(json_object *process, const char *name);
/* The container's root directory, which may be relative to the bundle. */
const char *oci_root(json_object *config);
/* The host's side of a bind mount; NULL for any other mount. */
const char *oci_mount_source(json_object *mount);
bool oci_mount_is_writable(json_object *mount);
bool oci_mount_is_shared(json_object *mount);
bool oci_mounts_cgroups(json_object *mount);
/* It points into the mount. Its source is NULL unless that is a bind mount. */
struct bind oci_bind_of(json_object *mount);
/* The part of `path` below a mount: "" or "/...". NULL if it lies elsewhere. */
const char *oci_mount_rest(json_object *mount, const char *path);
/* The topmost mount at or above `path`, and the part of `path` below it: "" or "/...". */
json_object *oci_mount_holding(json_object *config, const char *path, const char **rest);
/* Whether a mount point in its /dev is made in memory, and not in the image or on the host. */
bool oci_has_own_devices(json_object *config);
/* NULL if it has the host's. */
json_object *oci_find_namespace(json_object *config, const char *type);
/* Whether the container gets a new namespace of this type ("pid"), rather than joining one. */
bool oci_has_own_namespace(json_object *config, const char *type);

/* Its namespaces and mounts. Capabilities are judged for each process, as it is rewritten. */
void oci_describe(json_object *config, struct facts *facts);
