#include "cli/run_environment.h"

#include "base/config.h"
#include "base/file.h"
#include "base/paths.h"
#include "confine/trust.h"
#include "confine/trust_mounts.h"
#include "protocol/certificates.h"
#include "protocol/info.h"
#include "protocol/placeholders.h"

/* The old text is blotted out, since the sandbox can read the arguments of its first process. */
static int lend_in(char **texts, struct spec *spec, struct error *error)
{
    for (; *texts; texts++) {
        char *replaced = NULL;
        int err = secrets_lend_all(*texts, spec, &replaced, error);

        if (err)
            return err;
        if (!replaced)
            continue;
        memset(*texts, 'x', strlen(*texts));
        *texts = replaced;
    }
    return 0;
}

static int lend_by_name(const char *assignment, struct spec *spec, struct error *error)
{
    AUTO_FREE char *variable = xstrdup(assignment);
    AUTO(secret_free) struct secret secret = {0};
    char *name = variable;

    strsep(&name, "=");
    if (!name || !*variable || handle_find(assignment))
        return fail(error, -EINVAL, "write --secret VARIABLE=NAME, with the name of a secret");
    const char *placeholder =
        secret_read(name, &secret, error) ? NULL : secret_lend(&secret, spec, error);
    char *before = getenv(variable);

    if (!placeholder)
        return -ENOKEY;
    if (before) /* it may well be the key itself */
        memset(before, 'x', strlen(before));
    return setenv(variable, placeholder, true) < 0
               ? fail_errno(error, -errno, "cannot set %s", variable)
               : 0;
}

static int check_environment(struct error *error)
{
    struct texts all = {environ, 0};

    while (environ[all.count])
        all.count++;
    return secrets_check_absent(&all, error);
}

int run_environment_prepare(char **command, const struct texts *secrets, struct spec *spec,
                            struct error *error)
{
    AUTO(config_free) struct config config;

    config_init(&config);
    int err = config_read(&config, NULL, error) ?: info_make(spec, error) ?: lend_in(environ, spec, error) ?: lend_in(command, spec, error);

    ARRAY_EACH (assignment, secrets)
        err = err ?: lend_by_name(*assignment, spec, error);
    if (err || (err = check_environment(error)) ||
        (err = trust_is_wanted(spec, &spec->trusts_broker, error)))
        return err;
    spec->hides_info = config_says(config.info, "off");
    if (!spec->hides_info)
        setenv(INFO_VARIABLE, PATH_INFO, true);
    for (const struct trust_variable *variable = trust_variables;
         spec->trusts_broker && variable->name; variable++) {
        AUTO_FREE char *value = trust_point(variable, getenv(variable->name), PATH_INFO, spec);

        setenv(variable->name, value, true);
    }
    return 0;
}

static size_t copy_own(void *context UNUSED, const char *path, FILE *to)
{
    AUTO_FREE char *absolute = file_absolute(path);
    AUTO_FREE char *text = NULL;

    return file_read_within("/", absolute, CERTIFICATES_BYTES_MAX, &text, NULL)
               ? 0
               : certificates_copy(text, to);
}

/* Beside the directory, which the daemon removes as soon as the command ends. */
static char *trust_record(const struct spec *spec)
{
    return xasprintf(PATH_RUN "/truststore-%s", spec->info);
}

int run_environment_finish(const struct spec *spec, pid_t init, struct error *error)
{
    AUTO_FREE char *text = trust_make_bundle(spec, copy_own, NULL);
    AUTO_FREE char *directory = info_path(spec);
    AUTO_FREE char *path = xasprintf("%s/" INFO_CA_BUNDLE, directory ?: "");
    AUTO_FREE char *record = trust_record(spec);
    AUTO(trust_plan_free)
    struct trust_plan plan = {
        .pid = init, .root = "/", .java_home = getenv("JAVA_HOME"), .record = record};

    if (!text)
        return 0;
    int err = file_replace(path, text, strlen(text), 0444);

    /* No other user's files must lead to a write in the host's own stores. */
    for (size_t i = 0; spec->uid == 0 && i < 3; i++)
        ARRAY_ADD(&plan.writable, xstrdup((const char *[]){"/etc", "/usr", "/usr/local"}[i]));
    return err ? fail_errno(error, err, "cannot write %s", path)
               : trust_mounts_make(&plan, spec, error);
}

void run_environment_end(const struct spec *spec)
{
    AUTO_FREE char *record = trust_record(spec);

    if (spec->trusts_broker)
        trust_mounts_finish("/", record);
}
