/* Podman and CRI-O read a directory of files, so Postern has one of its own there. */
#include <glob.h>

#include "base/program.h"
#include "engines/wrapped.h"
#include "setup/script.h"
#include "setup/toml.h"

#define PODMAN_FILE "/etc/containers/containers.conf.d/50-postern.conf"
#define PODMAN_SCRIPTS PATH_RUNTIMES "/podman"
#define PODMAN_DEFAULT "[engine]\nruntime = \""
/* For an image that calls itself WebAssembly, Podman takes this runtime, even over --runtime. */
#define PODMAN_WASM "crun-wasm"
#define CRIO_FILE "/etc/crio/crio.conf.d/50-postern.conf"
#define CRIO_DEFAULT "[crio.runtime]\ndefault_runtime = \"postern\"\n"

static const char *const podman_files[] = {"/usr/share/containers/containers.conf",
                                           "/etc/containers/containers.conf",
                                           "/etc/containers/containers.conf.d/*.conf", NULL};
static const char *const crio_files[] = {"/etc/crio/crio.conf", "/etc/crio/crio.conf.d/*", NULL};

/* The runtime that the other files make the default, or NULL. One that is read later would win. */
static int find_default(const char *const *files, const char *own, const char *key, bool must_yield,
                        char **name, struct error *error)
{
    AUTO(toml_value_free) struct toml_value value = {0};
    size_t directory = (size_t)(basename(own) - own);
    int err = toml_find(files, own, key, &value, error);

    *name = toml_next_string(&(const char *){value.text});
    if (!err && must_yield && *name && strcmp(*name, "postern") != 0 &&
        strncmp(value.file, own, directory) == 0 && strcmp(value.file, own) > 0)
        return fail(error, -EEXIST,
                    "%s sets the default runtime, and is read after %s; rename it to come first",
                    value.file, basename(own));
    return err;
}

/* ---- Podman ---- */

/* As Podman looks for it: where its files say, or else in /usr first. */
static char *find_podmans(const char *name)
{
    AUTO_FREE char *key = xasprintf("engine.runtimes.%s", name);
    AUTO(toml_value_free) struct toml_value listed = {0};
    AUTO_FREE char *usual = xasprintf("'/usr/bin/%1$s' '/usr/sbin/%1$s'", name);

    (void)toml_find(podman_files, PODMAN_FILE, key, &listed, &(struct error){""});
    for (const char *rest = listed.text ?: usual;;) {
        AUTO_FREE char *path = toml_next_string(&rest);

        if (!path)
            return program_find(name);
        if (access(path, X_OK) == 0)
            return TAKE(path);
    }
}

/* Podman tells what a runtime can do by its file's name, so the script has the earlier one's. */
static int plan_podman_default(const struct wish *wish, enum share share, char **chosen,
                               struct plan *plan, struct error *error)
{
    AUTO_FREE char *name = NULL;
    int err = find_default(podman_files, PODMAN_FILE, "engine.runtime", true, &name, error);
    AUTO_FREE char *earlier = name && *name ? find_podmans(name) : find_podmans("crun") ?: find_podmans("runc");

    if (err || share == SHARE_ALL || strcmp(name ?: "", "postern") == 0 ||
        text_ends_with(earlier ?: "", "/postern-runc")) {
        *chosen = xstrdup("postern");
        return err;
    }
    const char *called = basename(name && *name ? name : earlier ?: "runc");
    AUTO_FREE char *wasm = find_podmans(PODMAN_WASM);

    *chosen = xasprintf(PODMAN_SCRIPTS "/%s", called);
    return script_plan(plan, *chosen, wish, earlier ?: name ?: "runc", NULL, error)
               ?: script_plan(plan, PODMAN_SCRIPTS "/" PODMAN_WASM, wish, wasm ?: PODMAN_WASM, NULL,
                              error);
}

/* Podman is not asked without need, since it would make its store. */
static bool has_containers(void)
{
    static const char *const files[] = {"/usr/share/containers/storage.conf",
                                        "/etc/containers/storage.conf", NULL};
    AUTO(toml_value_free) struct toml_value value = {0};
    AUTO(globfree) glob_t homes = {0};

    (void)toml_find(files, "", "storage.graphroot", &value, &(struct error){""});
    AUTO_FREE char *root = toml_next_string(&(const char *){value.text});
    AUTO_FREE char *pattern =
        xasprintf("%s/*-containers/*/userdata", root ?: "/var/lib/containers/storage");

    return glob(pattern, 0, NULL, &homes) == 0;
}

/* Each container keeps the path of its runtime, and cannot be stopped or started without that. */
static int plan_podman_removal(struct plan *plan, struct error *error)
{
    AUTO_FREE char *podman = has_containers() ? program_find("podman") : NULL;
    char script[] =
        "ids=$(\"$0\" ps --all --quiet) && "
        "{ [ -z \"$ids\" ] || \"$0\" container inspect --format '{{.OCIRuntime}}' $ids; }";
    char *list[] = {"/bin/sh", "-c", script, podman, NULL};
    AUTO(globfree) glob_t scripts = {0};
    AUTO_FREE char *used = NULL;
    int err = 0;

    if (glob(PODMAN_SCRIPTS "/*", 0, NULL, &scripts) != 0)
        return 0;
    if (podman &&
        (program_output_quietly(list, SETUP_FILE_MAX, &used) || strstr(used, PODMAN_SCRIPTS))) {
        text_append(&plan->notes,
                    PODMAN_SCRIPTS " stays for the containers that were made with it; "
                                   "run this again when they are removed\n");
        return 0;
    }
    for (size_t i = 0; !err && i < scripts.gl_pathc; i++)
        err = plan_set(plan, scripts.gl_pathv[i], NULL, 0, error);
    return err;
}

int plan_podman(const struct wish *wish, struct plan *plan, struct error *error)
{
    AUTO_FREE char *before = NULL;
    AUTO_FREE char *chosen = NULL;
    int err = plan_read(PODMAN_FILE, &before, error);
    const char *now = strstr(before ?: "", PODMAN_DEFAULT);
    enum share share =
        wish_share(wish, wish->as_default,
                   !now                                                ? SHARE_NONE
                   : text_starts_with(now, PODMAN_DEFAULT "postern\"") ? SHARE_ALL
                                                                       : SHARE_NAMED);

    if (!err && share != SHARE_NONE)
        err = plan_podman_default(wish, share, &chosen, plan, error);
    bool has_scripts = !err && chosen && *chosen == '/';

    plan->paste = xasprintf(
        PODMAN_DEFAULT "%s\"\n[engine.runtimes]\npostern = [\"%s\"]\n" PODMAN_WASM " = [\"%s\"]\n",
        has_scripts ? chosen : "postern", wish->runtime,
        has_scripts ? PODMAN_SCRIPTS "/" PODMAN_WASM : wish->runtime);
    plan->reload = "`systemctl try-restart podman`; the command itself needs no reload";
    if (err || (share == SHARE_NONE && !wish_removes_runtime(wish)))
        return err;
    return plan_set_own(plan, PODMAN_FILE, chosen ? plan->paste : NULL, error)
               ?: chosen ? 0
                         : plan_podman_removal(plan, error);
}

/* ---- CRI-O ---- */

static int find_in_handler(const char *handler, const char *name, struct toml_value *value,
                           struct error *error)
{
    AUTO_FREE char *key = xasprintf("crio.runtime.runtimes.%s.%s", handler, name);

    return toml_find(crio_files, CRIO_FILE, key, value, error);
}

/*
 * A handler inherits nothing, and CRI-O does not start if one cannot find its monitor. So what the
 * default handler says of that is added to `lines`, and its runtime is kept for postern-runc.
 */
static int copy_handler(const char *handler, char **lines, char **runtime, struct error *error)
{
    static const char *const copied[] = {"monitor_path", "monitor_cgroup", "monitor_exec_cgroup",
                                         "monitor_env"};
    AUTO(toml_value_free) struct toml_value path = {0};
    int err = find_in_handler(handler, "runtime_path", &path, error);

    *runtime = *runtime ?: toml_next_string(&(const char *){path.text});
    for (size_t i = 0; !err && i < COUNT(copied); i++) {
        AUTO(toml_value_free) struct toml_value value = {0};

        err = find_in_handler(handler, copied[i], &value, error);
        AUTO_FREE char *line = xasprintf("%s = %s\n", copied[i], value.text ?: "");

        if (value.text && !strstr(*lines, copied[i]))
            text_append(lines, line);
    }
    return err;
}

int plan_crio(const struct wish *wish, struct plan *plan, struct error *error)
{
    AUTO_FREE char *before = NULL;
    AUTO_FREE char *handler = NULL;
    AUTO_FREE char *runtime = NULL;
    int err = plan_read(CRIO_FILE, &before, error);
    bool is_default = wish_wants_default(wish, before && strstr(before, CRIO_DEFAULT));
    bool is_wanted = !wish_removes_runtime(wish) && (before || !wish->undo);

    plan->paste = xasprintf("%s[crio.runtime.runtimes.postern]\nruntime_path = \"%s\"\n"
                            "runtime_type = \"oci\"\n",
                            is_default ? CRIO_DEFAULT : "", wish->runtime);
    plan->reload = "`systemctl restart crio`";
    if (!err && is_wanted)
        err = find_default(crio_files, CRIO_FILE, "crio.runtime.default_runtime", is_default,
                           &handler, error);
    /* Its own default is crun, and was runc. */
    const char *handlers[] = {handler ?: "crun", "crun", "runc"};

    for (size_t i = 0; !err && is_wanted && !runtime && i < COUNT(handlers); i++)
        err = copy_handler(handlers[i], &plan->paste, &runtime, error);
    return err ?: plan_set(plan, WRAPPED_OF_CRIO, runtime && *runtime ? runtime : NULL, 0644, error)
               ?: plan_set_own(plan, CRIO_FILE, is_wanted ? plan->paste : NULL, error);
}
