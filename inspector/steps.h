/* What the inspector finds out at each step of a container's life. */
#pragma once

#include "inspector/origin.h"

typedef int step(json_object *request, struct origin *origin, json_object *result,
                 struct error *error);

/*
 * The "spec" to attach it with, and its "process" and "mounts" as they are to be; whether that
 * "adds_cgroup_namespace", and "stops_forwarding".
 */
step step_create;
/* Its "spec", with its network as that is now. "pid" is of its first process. */
step step_start;
/* Judges the "capabilities" of --cap, and gives the "process" as it is to be, and the "spec". */
step step_exec;
/* The "certificates" that it is to trust. */
step step_certificates;
/* The real path of its policy, if that is to be "doubted". */
step step_delete;
