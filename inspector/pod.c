#include "inspector/pod.h"

#include <sha2.h>
#include <stdarg.h>

#include "base/file.h"
#include "engines/cri.h"
#include "engines/oci.h"
#include "policies/sources.h"

#define ANNOTATION "postern/allow"
#define CRI_NAMESPACE ".task/k8s.io/" /* of containerd */
#define CONFIG_MAPS "/volumes/kubernetes.io~configmap/"

static json_object *annotations_of(json_object *config)
{
    return json_get(config, "annotations", json_type_object);
}

/* What follows the kubelet's directory for this pod in `path`, or NULL. */
static const char *below_directory(const struct pod *pod, const char *path)
{
    AUTO_FREE char *own = xasprintf("/pods/%s/", pod->uid);
    const char *at = path && pod->uid[0] ? strstr(path, own) : NULL;

    return at ? at + strlen(own) - 1 : NULL;
}

static char *find_directory(json_object *config, const struct pod *pod)
{
    json_object *mounts = json_get(config, "mounts", json_type_array);

    for (size_t i = 0; i < json_count(mounts); i++) {
        const char *source = oci_mount_source(json_at(mounts, i)),
                   *rest = below_directory(pod, source);

        if (rest)
            return must(strndup(source, (size_t)(rest - source)));
    }
    return NULL;
}

static void add_label(struct spec *spec, const char *key, const char *value)
{
    ARRAY_ADD(
        &spec->labels,
        (struct label){xstrdup(key), text_escape(value, strnlen(value, LABEL_BYTES_MAX)), true});
}

int pod_identify(json_object *config, const char *bundle, struct spec *spec, struct error *error)
{
    AUTO(pod_free) struct pod pod = {0};

    if (!cri_identify(annotations_of(config), bundle, &pod))
        return 0;
    AUTO_FREE char *life = xasprintf("%s %s", pod.uid, pod.container);

    spec->engine_dir = find_directory(config, &pod);
    /* To take it for no pod would be as wrong, since its namespace's ceiling would be lost. */
    if (!spec->engine_dir && !pod.is_pause && !strstr(bundle, CRI_NAMESPACE))
        return fail(error, -EPERM,
                    "its annotations tell of a pod, but it has none of the kubelet's mounts");
    spec->kind = &kinds[pod.is_pause ? KIND_PAUSE : KIND_POD];
    spec->name =
        xasprintf("%s_%s_%s", pod.namespace, pod.name, pod.is_pause ? "POD" : pod.container);
    add_label(spec, "namespace", pod.namespace);
    add_label(spec, "pod", pod.name);
    if (pod.is_pause)
        return 1;
    spec->image = text_escape(pod.image, strnlen(pod.image, LABEL_BYTES_MAX));
    spec->pod_namespace = TAKE(pod.namespace);
    /* The kubelet restarts a container under a new id. */
    if (spec->engine_dir)
        spec->life_id = must(SHA256Data((const uint8_t *)life, strlen(life), NULL));
    return 1;
}

static PRINTF(2) void warn(char **warnings, const char *format, ...)
{
    char line[sizeof(struct error)];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    AUTO_FREE char *shown = text_show(line, strlen(line));

    text_append(warnings, shown);
    text_append(warnings, "\n");
}

/* Any other volume may be one that a container has written. */
static void find_config_map(json_object *config, const struct pod *pod, struct spec *spec,
                            char **warnings)
{
    const char *rest = "",
               *source = oci_mount_source(oci_mount_holding(config, OCI_POLICY_FILE, &rest));
    const char *volume = below_directory(pod, source);
    bool is_config_map = volume && text_starts_with(volume, CONFIG_MAPS) &&
                         strcmp(rest, strrchr(OCI_POLICY_FILE, '/')) == 0;
    AUTO_FD int file = source && *rest ? file_find_within(source, rest, 0) : -1;

    if (is_config_map && file != -ENOENT) {
        AUTO_FREE char *path = xasprintf("%s%s", source, rest);

        sources_add_file(&spec->sources, path);
        spec->sources.at[0].within = file_absolute(source);
    } else if (is_config_map) {
        warn(warnings, "the ConfigMap at /etc/agent has no key %s, and so is no policy", rest + 1);
    } else if (file >= 0 || (source && !*rest)) {
        warn(warnings, OCI_POLICY_FILE
             " is no policy: that takes a ConfigMap at /etc/agent, without subPath");
    }
}

bool pod_is_annotation(const char *name)
{
    return strcmp(name, ANNOTATION) == 0 || text_starts_with(name, ANNOTATION ".");
}

void pod_find_policy(json_object *config, const char *bundle, struct spec *spec, char **warnings)
{
    json_object *annotations = annotations_of(config);
    AUTO(pod_free) struct pod pod = {0};

    if (!cri_identify(annotations, bundle, &pod))
        return;
    AUTO_FREE char *own = xasprintf(ANNOTATION ".%s", pod.container);
    const char *chosen = json_get_text(annotations, own) ? own : ANNOTATION;

    find_config_map(config, &pod, spec, warnings);
    if (spec->sources.count == 0 && json_get_text(annotations, chosen))
        sources_add_text(&spec->sources, chosen, json_get_text(annotations, chosen));
    json_object_object_foreach (annotations, key, value) {
        if (value && text_starts_with(key, "postern/") && !pod_is_annotation(key))
            warn(warnings, "the annotation %s means nothing; write " ANNOTATION, key);
    }
}

json_object *pod_shared_mount(json_object *config, const char *bundle, const char *path)
{
    AUTO(pod_free) struct pod pod = {0};
    const char *rest = "";
    json_object *mount = oci_mount_holding(config, path, &rest);
    const char *source = *rest ? NULL : oci_mount_source(mount);

    if (!source || !cri_identify(annotations_of(config), bundle, &pod))
        return NULL;
    const char *in_directory = below_directory(&pod, source);

    return (in_directory ? strcmp(in_directory, "/etc-hosts") == 0
                         : text_ends_with(source, pod.resolv_conf))
               ? mount
               : NULL;
}
