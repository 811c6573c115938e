#include "runtime/bundle.h"

#include <sys/stat.h>

#include "engines/oci.h"
#include "engines/request.h"
#include "engines/stores.h"
#include "protocol/control.h"
#include "protocol/custody_marks.h"
#include "runtime/accept.h"
#include "runtime/hook.h"
#include "runtime/inspection.h"
#include "runtime/later.h"
#include "runtime/links.h"
#include "runtime/triage.h"

static int load_config(struct bundle *bundle, struct error *error)
{
    int err = request_load_config(bundle->path, &bundle->config, error);
    AUTO_FREE char *store = stores_find(bundle->config, bundle->id);

    bundle->directory = stores_directory(store, bundle->path, bundle->id);
    return err;
}

/* What is written in an overlay lands in its upper directory. */
static void note_writable(json_object *mount)
{
    json_object *options = json_get(mount, "options", json_type_array);
    const char *upper = options ? strstr(json_line(options), "upperdir=") : NULL;
    AUTO_FREE char *option = upper ? must(strndup(upper, strcspn(upper, ",\""))) : NULL;
    struct bind bind = {option ? strchr(option, '=') + 1 : (char *)oci_mount_source(mount),
                        (char *)json_get_text(mount, "destination"), oci_mount_is_writable(mount),
                        false};

    if (bind.source && bind.destination)
        custody_note_writable(&bind);
}

static int leave_marks(const struct bundle *bundle, struct error *error)
{
    const struct spec *spec = &bundle->spec;
    json_object *mounts = json_get(bundle->config, "mounts", json_type_array);
    AUTO_FREE char *mark =
        bundle->directory ? xasprintf(STORED_CONFINED_MARK, bundle->directory) : NULL;

    for (size_t i = 0; !spec->kind->is_build && i < json_count(mounts); i++)
        note_writable(json_at(mounts, i));
    return mark && spec->kind == &kinds[KIND_RUNTIME] ? request_write_file(mark, "", 0600, error)
                                                      : 0;
}

int bundle_prepare(const struct arguments *arguments, struct error *error)
{
    AUTO(bundle_free)
    struct bundle bundle = {
        .id = arguments->id, .is_new = true, .waits_for_start = arguments->waits_for_start};
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_JSON json_object *result = NULL;
    struct stat output;
    int err;

    if (!self)
        return fail_errno(error, -errno, "cannot find this program");
    if (chdir(arguments->bundle) < 0 || !(bundle.path = getcwd(NULL, 0)))
        return fail_errno(error, -errno, "cannot enter the bundle %s", arguments->bundle);
    if ((err = load_config(&bundle, error)) ||
        (err = inspect("create", NULL, &bundle, &result, error)) ||
        (err = accept_container(&bundle, result, error)))
        return err;
    hook_set(bundle.config, self, &bundle.spec,
             arguments->is_for_crun && fstat(STDERR_FILENO, &output) == 0 &&
                 S_ISFIFO(output.st_mode));
    if ((err = leave_marks(&bundle, error)) ||
        (err = request_save(bundle.path, &bundle.spec, error)) ||
        (err = request_write_file("config.json", json_line(bundle.config), 0600, error)) ||
        (err = links_leave(bundle.id, bundle.path, bundle.waits_for_start, error)))
        return err;
    later_arrange(&bundle);
    return 0;
}

/* Its broker must know of a loan before the process has the placeholder. */
static int take_loans(struct bundle *bundle, json_object *proposed, struct error *error)
{
    struct spec *spec = &bundle->spec;
    AUTO_SPEC struct spec more = {0};
    size_t before = spec->loans.count + spec->certificates.count;

    if (spec_read(&more, SPEC_REQUEST, proposed, error))
        return fail(error, -EBADMSG, ACCEPT_MALFORMED);
    ARRAY_EACH (loan, &more.loans)
        loans_add(&spec->loans, loan);
    for (size_t i = spec->certificates.count; i < more.certificates.count; i++)
        ARRAY_ADD(&spec->certificates, TAKE(more.certificates.at[i]));
    if (spec->loans.count + spec->certificates.count == before)
        return 0;
    return request_tell("lend", bundle->path, spec, error)
               ?: hook_write_certificates(bundle, error);
}

int bundle_prepare_exec(const struct arguments *arguments, struct error *error)
{
    const char *path = arguments->process;
    /* It has no path if version 0.1.0 made it. */
    AUTO(bundle_free)
    struct bundle bundle = {.id = arguments->id, .path = links_bundle_of(arguments->id)};
    AUTO_JSON json_object *request = json_new();
    AUTO_JSON json_object *result = NULL;
    json_object *process = NULL, *added = json_set(request, "capabilities", json_new_array());
    int err = path ? json_read_file(path, CONTROL_MESSAGE_MAX, &process) : 0;

    if (err)
        return fail_errno(error, err, "cannot read %s", path);
    json_set(request, "process", process);
    json_set_flag(request, "changes_user", arguments->names_user || arguments->capabilities.count);
    ARRAY_EACH (name, &arguments->capabilities)
        json_push_text(added, *name);
    if ((bundle.path &&
         (err = request_load(bundle.path, &bundle.spec, error) ?: load_config(&bundle, error))) ||
        (err = inspect("exec", request, &bundle, &result, error)) || !path ||
        (err = accept_process(process, json_get(result, "process", json_type_object), error)) ||
        (bundle.path &&
         (err = take_loans(&bundle, json_get(result, "spec", json_type_object), error))))
        return err;
    return request_write_file(path, json_line(process), 0600, error);
}
