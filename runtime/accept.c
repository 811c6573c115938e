#include "runtime/accept.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "engines/oci.h"
#include "protocol/info.h"

/* Root reads that file again, and may set its time. */
static bool is_policy_file(json_object *config, const char *file)
{
    const char *saved = oci_saved_sources(config), *rest = "";
    const char *source = oci_mount_source(oci_mount_holding(config, OCI_POLICY_FILE, &rest));
    AUTO_JSON json_object *earlier = saved ? json_parse(saved, strlen(saved)) : NULL;
    AUTO_FREE char *mounted = xasprintf("%s%s", source ?: "", rest);
    AUTO_FREE char *absolute = source ? file_absolute(mounted) : NULL;

    return text_equals(file, saved ? json_get_text(json_at(earlier, 0), "file") : absolute);
}

int accept_spec(const struct bundle *bundle, json_object *proposed, struct spec *spec,
                struct error *error)
{
    int err = spec_read(spec, SPEC_REQUEST, proposed, error);
    /* To fetch the labels, Podman is run on the store that `engine_dir` names. */
    bool has_own_engine_dir = !spec->engine_dir || !spec->lacks_labels ||
                              text_equals(spec->engine_dir, bundle->directory);
    bool is_sound = !err && spec->kind && spec->kind->is_container && !spec->kind->has_record &&
                    sandbox_name_is_valid(spec->name) &&
                    text_equals(spec->container_id, bundle->id) && spec->is_fresh &&
                    !spec->is_again && !spec->cgroup_id && !spec->netns_path &&
                    spec->sources.count <= 1 && has_own_engine_dir;

    ARRAY_EACH (source, &spec->sources)
        is_sound &= source->file ? is_policy_file(bundle->config, source->file) : !source->pin;
    spec_set(&spec->info, bundle->spec.info);
    return is_sound ? 0 : fail(error, -EBADMSG, ACCEPT_MALFORMED);
}

static bool take_list(json_object *process, json_object *proposed, const char *key)
{
    json_object *list = json_get(proposed, key, json_type_array);

    for (size_t i = 0; i < json_count(list); i++)
        if (!json_object_is_type(json_at(list, i), json_type_string))
            return false;
    return !list || json_set(process, key, json_object_get(list));
}

static bool take_capabilities(json_object *process, json_object *proposed)
{
    json_object *given = json_get(process, "capabilities", json_type_object);
    json_object *kept = json_get(proposed, "capabilities", json_type_object);

    if (!kept)
        return !given;
    json_object_object_foreach (kept, set, names) {
        for (size_t i = 0; i < json_count(names); i++) {
            const char *name = json_text(json_at(names, i));

            if (!name || !json_lists(given, set, name) || strcasestr(name, "NET_RAW") ||
                strcasestr(name, "NET_ADMIN"))
                return false;
        }
    }
    return json_set(process, "capabilities", json_object_get(kept));
}

int accept_process(json_object *process, json_object *proposed, struct error *error)
{
    bool is_sound = json_object_is_type(process, json_type_object) && proposed &&
                    take_list(process, proposed, "env") && take_list(process, proposed, "args") &&
                    take_capabilities(process, proposed);

    return is_sound ? 0 : fail(error, -EBADMSG, ACCEPT_MALFORMED);
}

static uint64_t mount_id_of(const char *path)
{
    struct statx status = {0};

    (void)statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_MNT_ID, &status);
    return status.stx_mnt_id;
}

/* A pin (inspector/pin.h) shows a part of `holder` once more, in the same place. Else NULL. */
static json_object *take_pin(json_object *holder, json_object *pin)
{
    const char *source = json_get_text(pin, "source") ?: "";
    AUTO_FREE char *top = realpath(oci_mount_source(holder) ?: "", NULL);
    AUTO_FREE char *real = realpath(source, NULL);
    const char *rest = top && text_starts_with(source, top) ? source + strlen(top) : "?";
    AUTO_FREE char *place = xasprintf("%s%s", json_get_text(holder, "destination") ?: "", rest);
    bool is_writable = oci_mount_is_writable(pin);
    /* Only a recursive bind shows the mounts below it, and its "ro" does not reach them. */
    bool is_given = mount_id_of(source) == mount_id_of(top ?: "")
                        ? !is_writable || oci_mount_is_writable(holder)
                        : json_lists(holder, "options", "rbind");

    if (!is_given || !text_equals(source, real) || (*rest && *rest != '/') ||
        !text_equals(json_get_text(pin, "destination"), place))
        return NULL;
    return oci_mount_like(holder, source, place, is_writable);
}

/* The engine's own mount, as it is or read-only. NULL if `proposed` is another. */
static json_object *take_mount(json_object *given, json_object *proposed)
{
    if (json_object_equal(given, proposed))
        return json_object_get(given);
    bool is_closed =
        text_equals(json_get_text(given, "destination"), json_get_text(proposed, "destination")) &&
        text_equals(json_get_text(given, "source") ?: "",
                    json_get_text(proposed, "source") ?: "") &&
        !oci_mount_is_writable(proposed);

    return is_closed ? oci_mount_like(given, NULL, NULL, false) : NULL;
}

/* Each of the engine's mounts stays, in its order, and pins may follow it. */
static bool take_mounts(json_object *config, json_object *proposed)
{
    json_object *given = json_get(config, "mounts", json_type_array);
    AUTO_JSON json_object *kept = json_new_array();
    size_t used = 0;

    for (size_t i = 0; i < json_count(proposed); i++) {
        json_object *mount = take_mount(json_at(given, used), json_at(proposed, i));

        if (mount)
            used++;
        else if (used > 0)
            mount = take_pin(json_at(given, used - 1), json_at(proposed, i));
        if (!json_push(kept, mount))
            return false;
    }
    return used == json_count(given) && (!given || json_set(config, "mounts", TAKE(kept)));
}

int accept_container(struct bundle *bundle, json_object *result, struct error *error)
{
    AUTO_SPEC struct spec spec = {0};
    AUTO_FREE char *info = info_path(&bundle->spec);
    AUTO_FREE char *stand_in = xasprintf(INSPECTOR_STAND_IN, bundle->path);
    json_object *config = bundle->config;

    if (accept_spec(bundle, json_get(result, "spec", json_type_object), &spec, error) ||
        accept_process(json_get(config, "process", json_type_object),
                       json_get(result, "process", json_type_object), error))
        return -EBADMSG;
    spec_copy(&bundle->spec, &spec, SPEC_REQUEST);
    if (bundle->has_stand_in)
        oci_show(config, stand_in, OCI_POLICY_FILE);
    if (info)
        oci_show(config, info, PATH_AGENT_INFO);
    if (json_get_flag(result, "adds_cgroup_namespace"))
        oci_add_cgroup_namespace(config);
    if (json_get_flag(result, "stops_forwarding"))
        oci_stop_forwarding(config);
    return take_mounts(config, json_get(result, "mounts", json_type_array))
               ? 0
               : fail(error, -EBADMSG, ACCEPT_MALFORMED);
}
