/* What containerd and CRI-O tell of the pod that a container belongs to. */
#pragma once

#include "base/json.h"

/* Each text is the caller's, and none is NULL. */
struct pod {
    char *namespace, *name, *uid, *container, *image;
    char *resolv_conf; /* how the path of the one that its engine wrote ends */
    bool is_pause;
};

void pod_free(struct pod *pod);
/* False if they tell of no pod. Podman copies annotations from an image, so they prove nothing. */
bool cri_identify(json_object *annotations, const char *bundle, struct pod *pod);
