#include "engines/cri.h"

#define CONTAINERD "io.kubernetes.cri."
#define CRIO "io.kubernetes.cri-o."

void pod_free(struct pod *pod)
{
    char *texts[] = {pod->namespace, pod->name,  pod->uid,
                     pod->container, pod->image, pod->resolv_conf};

    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    *pod = (struct pod){0};
}

static char *copy_of(json_object *annotations, const char *key)
{
    return xstrdup(json_get_text(annotations, key) ?: "");
}

static bool identify_containerds(json_object *annotations, struct pod *pod)
{
    const char *type = json_get_text(annotations, CONTAINERD "container-type");

    if (!type)
        return false;
    *pod = (struct pod){
        .namespace = copy_of(annotations, CONTAINERD "sandbox-namespace"),
        .name = copy_of(annotations, CONTAINERD "sandbox-name"),
        .uid = copy_of(annotations, CONTAINERD "sandbox-uid"),
        .container = copy_of(annotations, CONTAINERD "container-name"),
        .image = copy_of(annotations, CONTAINERD "image-name"),
        .resolv_conf = xasprintf("/sandboxes/%s/resolv.conf",
                                 json_get_text(annotations, CONTAINERD "sandbox-id") ?: ""),
        .is_pause = strcmp(type, "sandbox") == 0,
    };
    return true;
}

/* CRI-O passes on all of a pod's annotations, so only its own are read. */
static bool identify_crios(json_object *annotations, struct pod *pod)
{
    AUTO_FREE char *whole =
        copy_of(annotations, CRIO "Name"); /* k8s_CONTAINER_POD_NAMESPACE_UID_N */
    char *rest = whole, **parts[] = {&pod->container, &pod->name, &pod->namespace, &pod->uid};

    if (strcmp(strsep(&rest, "_"), "k8s") != 0)
        return false;
    for (size_t i = 0; i < COUNT(parts); i++)
        *parts[i] = xstrdup(strsep(&rest, "_") ?: "");
    pod->image = copy_of(annotations, CRIO "ImageName");
    pod->resolv_conf = xasprintf("-containers/%s/userdata/resolv.conf",
                                 json_get_text(annotations, CRIO "SandboxID") ?: "");
    pod->is_pause = strcmp(pod->container, "POD") == 0;
    return true;
}

/* By the bundle, since an annotation could claim the other engine. */
bool cri_identify(json_object *annotations, const char *bundle, struct pod *pod)
{
    return text_ends_with(bundle, "/userdata") ? identify_crios(annotations, pod)
                                               : identify_containerds(annotations, pod);
}
