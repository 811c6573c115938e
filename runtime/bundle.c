#include "runtime/bundle.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "confine/trust.h"
#include "protocol/control.h"
#include "protocol/info.h"
#include "protocol/secrets.h"
#include "runtime/brokering.h"
#include "runtime/later.h"
#include "runtime/oci_rewrite.h"
#include "runtime/origin.h"
#include "runtime/pin.h"
#include "runtime/policy_source.h"
#include "runtime/request.h"
#include "runtime/start.h"
#include "runtime/triage.h"

#define CONFIG_FILE "config.json"
#define STAND_IN_FILE "postern-allowlist.txt"

static int save(const char *path, const char *text, mode_t mode, struct error *error)
{
    struct stat old;
    int err = file_replace(path, text, strlen(text),
                           stat(path, &old) == 0 ? old.st_mode & ACCESSPERMS : mode);

    return err ? fail_errno(error, err, "cannot write %s", path) : 0;
}

static const char *policy_file_of(const struct spec *spec)
{
    return spec->sources.count > 0 ? spec->sources.at[0].file : NULL;
}

/* ---- Before runc ---- */

/* Refuses the container as it will run, or notes in `spec` what it can write. */
static int check_hardening(json_object *config, struct spec *spec, struct error *error)
{
    AUTO(facts_free) struct facts facts = {0};
    AUTO(weaknesses_free) struct weaknesses found = {0};

    oci_describe(config, &facts);
    hardening_judge(&facts, &found);
    int err = hardening_refuse(&found, error);

    if (err || (policy_file_of(spec) && (err = pin_add(config, spec->sources.at, error))))
        return err;
    hardening_note(&facts, &found, spec);
    return 0;
}

/* Under SELinux, a container may read only files with its own label. */
static int label_for(json_object *config, const char *path, struct error *error)
{
    const char *label = json_get_text(json_get(config, "linux", json_type_object), "mountLabel");

    if (label && *label && lsetxattr(path, "security.selinux", label, strlen(label) + 1, 0) < 0 &&
        errno != ENOTSUP)
        return fail_errno(error, -errno, "cannot label %s", path);
    return 0;
}

/* A bundle that is used again has placeholders by now, and variables that are ours. */
static void recall_loans(json_object *config, const char *bundle, struct spec *spec)
{
    AUTO_SPEC struct spec earlier = {0};

    if (!oci_saved_sources(config) || request_load(bundle, &earlier, &(struct error){""}))
        return;
    ARRAY_EACH (loan, &earlier.loans) {
        AUTO(secret_free) struct secret secret = {0};

        if (secret_read(loan->name, &secret, &(struct error){""}) == 0 &&
            secret_is_lent(&secret, loan, spec))
            spec_set(&loan->hosts, secret.hosts);
        loans_add(&spec->loans, loan);
    }
    ARRAY_EACH (file, &earlier.certificates)
        ARRAY_ADD(&spec->certificates, TAKE(*file));
}

/* A build step gets only what its broker needs: its environment may end up in a layer. */
static int make_info(struct givers *givers, bool shows_info, struct spec *spec, struct error *error)
{
    json_object *config = givers->config, *process = json_get(config, "process", json_type_object);
    int err = brokering_lend(process, givers, spec, error)
                  ?: trust_is_wanted(spec, &spec->trusts_broker, error);

    spec->hides_info = !shows_info || spec->kind->is_build || spec->kind->is_pause;
    spec->trusts_broker &= oci_has_own_devices(config);
    if (err || !oci_has_own_devices(config) || (spec->hides_info && !spec->trusts_broker))
        return err;
    brokering_point(process, spec);
    err = info_make(spec, error);
    AUTO_FREE char *path = info_path(spec);

    return err ? err : label_for(config, path, error);
}

static int rewrite(json_object *config, const char *bundle, uint64_t permitted, bool is_for_crun,
                   struct spec *spec, struct error *error)
{
    AUTO_FREE char *info = info_path(spec);
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *stand_in = xasprintf("%s/" STAND_IN_FILE, bundle);
    AUTO_JSON json_object *saved = spec_write(spec, SPEC_SOURCES, json_new());
    struct stat output;

    if (!self)
        return fail_errno(error, -errno, "cannot find this program");
    /* A list that is built into the image is no policy, but its firewall would act on it. */
    bool needs_stand_in =
        spec->kind->hides_policy_file && (policy_file_of(spec) || policy_source_shows_file(config));
    struct oci_plan plan = {
        .permitted = permitted,
        .hook = self,
        .sources = json_line(json_get(saved, "sources", json_type_array)),
        .stand_in = needs_stand_in ? stand_in : NULL,
        .info = info,
        .hides_info = spec->hides_info,
        /* Their owner trusts these files when it restarts. */
        .shared = {origin_shared_mount(config, bundle, spec, "/etc/hosts"),
                   origin_shared_mount(config, bundle, spec, "/etc/resolv.conf")},
        .is_build = spec->kind->is_build,
        .routes_hook_errors =
            is_for_crun && fstat(STDERR_FILENO, &output) == 0 && S_ISFIFO(output.st_mode),
    };
    int err = oci_rewrite(config, &plan, error);

    if (err || !needs_stand_in)
        return err;
    return save(stand_in, "*\n", 0444, error) ?: label_for(config, stand_in, error);
}

static int mark_confined(const struct spec *spec, struct error *error)
{
    if (!policy_file_of(spec) || !spec->home || spec->kind != &kinds[KIND_RUNTIME] ||
        !container_id_at(spec->container_id))
        return 0;
    AUTO_FREE char *mark = xasprintf(TRIAGE_MARK, spec->home);

    return save(mark, "", 0600, error);
}

int bundle_prepare(const struct arguments *arguments, uint64_t permitted, struct error *error)
{
    AUTO_SPEC struct spec spec = {.is_fresh = true, .container_id = xstrdup(arguments->id)};
    AUTO_JSON json_object *config = NULL;
    AUTO_FREE char *bundle = chdir(arguments->bundle) < 0 ? NULL : getcwd(NULL, 0);
    int err;

    if (!bundle)
        return fail_errno(error, -errno, "cannot enter the bundle %s", arguments->bundle);
    if ((err = request_load_config(bundle, &config, error)) ||
        (err = origin_identify(config, arguments->id, bundle, &spec, error)))
        return err;
    AUTO(givers_free) struct givers givers = {.config = config, .bundle = bundle, .spec = &spec};

    recall_loans(config, bundle, &spec);
    if ((err = policy_source_read(&givers, &spec, error)) ||
        (err = arguments->waits_for_start ? later_start_daemon(arguments->id, error)
                                          : control_start_daemon(error)) ||
        (err = make_info(&givers, arguments->shows_info, &spec, error)) ||
        (err = rewrite(config, bundle, permitted, arguments->is_for_crun, &spec, error)) ||
        (err = check_hardening(config, &spec, error)) || (err = mark_confined(&spec, error)) ||
        (err = request_save(bundle, &spec, error)) ||
        (err = save(CONFIG_FILE, json_line(config), 0600, error)) ||
        (err = start_expect(arguments->id, bundle, arguments->waits_for_start, error)))
        return err;
    later_arrange(config, bundle, &spec);
    return 0;
}

/* Its broker must know of a loan before the process has the placeholder. */
static int tell_of_loans(const char *bundle, struct spec *spec, struct error *error)
{
    AUTO_JSON json_object *request = control_request_for("lend", spec);

    return control_start_daemon(error) ?: control_call(request, -1, NULL, error) ?: request_save(bundle, spec, error);
}

static int prepare_process(json_object *process, const char *bundle, struct error *error)
{
    AUTO_SPEC struct spec spec = {0};
    AUTO_JSON json_object *config = NULL;
    int err = request_load(bundle, &spec, error) ?: request_load_config(bundle, &config, error);
    AUTO(givers_free) struct givers givers = {.config = config, .bundle = bundle, .spec = &spec};
    size_t loans = spec.loans.count, files = spec.certificates.count;

    if (err || (err = spec.kind ? brokering_lend(process, &givers, &spec, error) : 0))
        return err;
    bool has_more = spec.loans.count > loans;

    spec.trusts_broker |= has_more && spec.info;
    oci_set_environment(process, spec.info && !spec.hides_info);
    brokering_point(process, &spec);
    if (!has_more && spec.certificates.count == files)
        return 0;
    /* Its root is named from the bundle. */
    AUTO_FD int before = open(".", O_PATH | O_CLOEXEC);

    if (chdir(bundle) < 0)
        return fail_errno(error, -errno, "cannot enter the bundle %s", bundle);
    err = tell_of_loans(bundle, &spec, error) ?: brokering_write_bundle(config, &spec, error);
    return err
               ?: fchdir(before) < 0
                  ? fail_errno(error, -errno, "cannot return to the working directory")
                  : 0;
}

int bundle_prepare_exec(const struct arguments *arguments, uint64_t permitted, struct error *error)
{
    const char *path = arguments->process;
    AUTO_FREE char *bundle = start_bundle_of(arguments->id); /* NULL if version 0.1.0 made it */
    AUTO_JSON json_object *process = NULL;
    int err = json_read_file(path, CONTROL_MESSAGE_MAX, &process);

    if (err)
        return fail_errno(error, err, "cannot read %s", path);
    if ((err = oci_confine_process(process, permitted, error)) ||
        (bundle && (err = prepare_process(process, bundle, error))))
        return err;
    if (!bundle)
        oci_set_environment(process, false);
    if (handle_find(json_line(process)))
        return fail(error, -EPERM,
                    "this container cannot be lent a secret; it must be restarted, with a policy");
    return save(path, json_line(process), 0600, error);
}

/* ---- The hook ---- */

static int is_another(pid_t pid, void *first)
{
    return pid != *(pid_t *)first;
}

/* Without a cgroup of its own, a container sits in its engine's: that must not be confined. */
static int find_cgroup(pid_t pid, struct spec *spec, struct error *error)
{
    AUTO_FD int cgroup = cgroup_open_of_pid(pid);
    uint64_t id = 0;
    int err = cgroup < 0 ? cgroup : cgroup_id(cgroup, &id);

    if (err)
        return fail_errno(error, err, "cannot find the container's cgroup v2");
    if (cgroup_each_pid(cgroup, is_another, &pid))
        return fail(error, -EINVAL, "the container needs a cgroup v2 that is its alone");
    spec->cgroup_id = id;
    return 0;
}

/* runc drops what a hook prints, so a build step's warnings wait in the bundle for later.c. */
static int attach(struct spec *spec, int netns, struct error *error)
{
    AUTO_JSON json_object *request = control_request_for("attach", spec);
    AUTO_JSON json_object *reply = NULL;
    int err = request_save(".", spec, error) ?: control_call(request, netns, &reply, error);
    json_object *warnings = json_get(reply, "warnings", json_type_array);

    if (err || !spec->kind || !spec->kind->is_build || json_count(warnings) == 0)
        return err;
    for (size_t i = 0; i < json_count(warnings); i++) {
        text_append(&spec->warnings, json_text(json_at(warnings, i)) ?: "");
        text_append(&spec->warnings, "\n");
    }
    return request_save(".", spec, error);
}

int bundle_run_hook(struct error *error)
{
    AUTO_JSON json_object *state = NULL;
    AUTO_JSON json_object *config = NULL;
    AUTO_SPEC struct spec spec = {0};
    AUTO_FREE char *text = NULL;
    size_t len = 0;

    if (file_read_fd(STDIN_FILENO, CONTROL_MESSAGE_MAX, &text, &len) == 0)
        state = json_parse(text, len);
    const char *bundle = json_get_text(state, "bundle"), *id = json_get_text(state, "id");
    int64_t pid = json_get_int(state, "pid", 0);
    int err;

    if (!bundle || !id || pid <= 0 || pid > INT32_MAX || chdir(bundle) < 0)
        return fail(error, -EINVAL, "the hook was not given a container's state");
    if ((err = request_load_config(".", &config, error)) ||
        (err = request_load(".", &spec, error)) || (err = find_cgroup((pid_t)pid, &spec, error)))
        return err;
    AUTO_FD int netns = file_open_netns((pid_t)pid);

    if (netns < 0)
        return fail_errno(error, netns, "cannot open the container's network namespace");
    origin_describe_network(config, id, bundle, &spec);
    return attach(&spec, netns, error) ?: brokering_write_bundle(config, &spec, error);
}
