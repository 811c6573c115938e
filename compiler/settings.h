/* What the host's configuration says of every policy, as the daemon has just read it. */
#pragma once

#include "base/resolv_conf.h"
#include "policies/bounds.h"
#include "protocol/spec.h"

struct settings {
    int err; /* if they have an error, which need not stop an edit that narrows */
    struct error error;
    struct bounds bounds;
    const char *cluster_dns, *cluster_domain;
    bool trusts_images;
};

void settings_free(struct settings *settings);
/* From a request, to which they point. They depend on the sandbox's kind and namespace. */
void settings_take(struct settings *settings, json_object *request, const struct spec *spec);
/* Fails with their error, if they have one. */
int settings_check(const struct settings *settings, struct error *error);
struct resolv_conf settings_resolv_conf(void);
