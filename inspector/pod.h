/*
 * A container of a Kubernetes pod. The pod's author is not the node's operator, and chooses every
 * mount, so a file counts only if it lies where the kubelet or the engine alone can put one.
 */
#pragma once

#include "protocol/spec.h"

/* Sets its kind, name and labels, and its `engine_dir`. 1, or 0 if it is of no pod. */
int pod_identify(json_object *config, const char *bundle, struct spec *spec, struct error *error);
/* Adds the source of its policy, if a ConfigMap or an annotation is one. Adds to `warnings` too. */
void pod_find_policy(json_object *config, const char *bundle, struct spec *spec, char **warnings);
/* The mount of the pod's /etc/hosts or /etc/resolv.conf, which its containers share; or NULL. */
json_object *pod_shared_mount(json_object *config, const char *bundle, const char *path);
/* Whether a source of this name is one of the annotations that give a policy. */
bool pod_is_annotation(const char *name);
