#include "inspector/policy_source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "inspector/asking.h"
#include "inspector/giver.h"
#include "inspector/oci_rewrite.h"
#include "inspector/pin.h"
#include "inspector/pod.h"
#include "policies/sources.h"
#include "protocol/custody_marks.h"

#define COMPARED_BYTES_MAX (32U << 20)

/* The mount that holds OCI_POLICY_FILE. */
struct holder {
    const char *source, *destination;
    const char *rest; /* of the path, below the mount */
    bool is_volume;   /* which its engine fills from an image when it is new */
};

static struct holder find_holder(json_object *config)
{
    struct holder holder = {.rest = ""};
    json_object *mount = oci_mount_holding(config, OCI_POLICY_FILE, &holder.rest);

    holder.source = oci_mount_source(mount);
    holder.destination = json_get_text(mount, "destination");
    holder.is_volume = holder.source && *holder.rest &&
                       ((strstr(holder.source, "/volumes/") && strstr(holder.source, "/_data")) ||
                        strstr(holder.source, "/propagated-mount/"));
    return holder;
}

bool policy_source_shows_file(json_object *config)
{
    struct holder holder = find_holder(config);
    AUTO_FD int file = !holder.destination ? file_find_within(oci_root(config), OCI_POLICY_FILE, 0)
                       : holder.is_volume  ? file_find_within(holder.source, holder.rest, 0)
                                           : -1;

    return file >= 0;
}

/* The time counts too, or an image that knew its operator's list could have it ignored. */
static bool equals_images(json_object *config, const struct holder *holder, const struct stat *copy)
{
    AUTO_FD int directory = file_find_within(oci_root(config), holder->destination, 0);
    AUTO_FREE char *in_image = xasprintf("/proc/self/fd/%d", directory);
    AUTO_FD int original = file_find_within(in_image, holder->rest, 0);
    AUTO_FREE char *ours = NULL;
    AUTO_FREE char *theirs = NULL;
    size_t our_len = 0, their_len = 0;
    struct stat status;

    if (original < 0 || fstat(original, &status) < 0 || status.st_size != copy->st_size ||
        llabs(status.st_mtime - copy->st_mtime) > 1)
        return false;
    /* What cannot be read here is no policy either. */
    return file_read_within(in_image, holder->rest, COMPARED_BYTES_MAX, &theirs, &their_len) ||
           file_read_within(holder->source, holder->rest, COMPARED_BYTES_MAX, &ours, &our_len) ||
           (our_len == their_len && memcmp(ours, theirs, our_len) == 0);
}

/* 1, 0 or a negative errno. The mark outlasts the image's file, which a container can remove. */
static int is_from_image(json_object *config, const struct holder *holder, int file,
                         const struct stat *status)
{
    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", file);
    AUTO_FREE char *when =
        xasprintf("%lld.%ld", (long long)status->st_mtime, status->st_mtim.tv_nsec);
    AUTO_FREE char *marked = mark_reader(link, MARK_FROM_IMAGE);

    if (marked && strcmp(marked, when) == 0)
        return 1;
    if (!equals_images(config, holder, status))
        return 0;
    json_object *question = question_new("mark-from-image");

    json_set_text(question, "value", when);
    AUTO_JSON json_object *answer = ask_root(question);

    return (int)json_get_int(answer, "code", 1);
}

/*
 * An engine's copy keeps the image's time of change, which lies outside the copy's own life. That
 * shows one from an image which Postern never saw.
 */
static bool was_written_there(int file)
{
    struct statx status;

    if (statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) < 0)
        return false;
    int64_t born = (status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_ctime).tv_sec;

    return status.stx_mtime.tv_sec >= born && status.stx_mtime.tv_sec <= status.stx_ctime.tv_sec;
}

static int check_directory(json_object *config, const char *file, struct error *error)
{
    AUTO(facts_free) struct facts facts = {0};

    oci_describe(config, &facts);
    int writes = mount_check_writes(&facts.binds, file, error);

    /* The container might have made it, to outrank its variable at the next start. */
    return writes <= 0 ? writes
                       : fail(error, -EPERM,
                              "the container can write the directory of its policy, %s; mount that "
                              "read-only, or mount the file alone",
                              file);
}

/* Adds a source only if the file, or a directory that has it, is mounted. */
static int find_file(json_object *config, struct sources *sources, struct error *error)
{
    struct holder holder = find_holder(config);
    struct stat status;

    if (!holder.source)
        return 0;
    AUTO_FREE char *path = xasprintf("%s%s", holder.source, holder.rest);
    AUTO_FD int file = holder.is_volume ? file_find_within(holder.source, holder.rest, 0)
                                        : open(path, O_PATH | O_CLOEXEC);
    AUTO_FD int entry =
        holder.is_volume ? file_find_within(holder.source, holder.rest, O_NOFOLLOW) : -1;

    if (*holder.rest &&
        (holder.is_volume ? entry == -ENOENT : lstat(path, &status) < 0 && errno == ENOENT))
        return 0;
    /* Docker makes a directory when the file to mount is missing, and a FIFO would never end. */
    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(error, -EINVAL,
                    "the policy %s, mounted at " OCI_POLICY_FILE ", is not a file%s", path,
                    holder.is_volume ? " of that volume" : "");
    int r = holder.is_volume ? is_from_image(config, &holder, file, &status) : 0;

    if (r)
        return r > 0 ? 0
                     : fail_errno(error, r, "%s came from the image, so remove it; cannot mark it",
                                  path);
    if ((r = *holder.rest ? check_directory(config, path, error)
                          : pin_refuse_links(config, path, error)))
        return r;
    if (holder.is_volume && !was_written_there(file))
        return fail(error, -EPERM,
                    "the policy %s was copied into its volume, perhaps from an image; if it is "
                    "yours, `touch` it",
                    path);
    sources_add_file(sources, path);
    if (holder.is_volume)
        sources->at[0].within = file_absolute(holder.source);
    return 0;
}

static int read_saved_sources(const char *saved, struct spec *spec, struct error *error)
{
    AUTO_JSON json_object *holder = json_new();

    if (!json_set(holder, "sources", json_parse(saved, strlen(saved))) ||
        spec_read(spec, SPEC_SOURCES, holder, error))
        return fail(error, -EINVAL, "the policy saved in the bundle is damaged");
    return 0;
}

/* The source's name says who gave it, in messages and in a bundle that is created again. */
static int add_variable(const char *value, const struct origin *origin, struct spec *spec,
                        struct error *error)
{
    AUTO_FREE char *whole = xasprintf(OCI_POLICY_VARIABLE "=%s", value);
    int giver = spec->kind->is_build ? GIVER_OPERATOR : giver_of(origin, spec, whole, error);

    if (giver < 0)
        return giver;
    sources_add_text(&spec->sources,
                     giver == GIVER_OPERATOR  ? OCI_POLICY_VARIABLE
                     : giver == GIVER_UNKNOWN ? OCI_POLICY_VARIABLE " (its image cannot be read)"
                                              : "the image's " OCI_POLICY_VARIABLE,
                     value);
    return 0;
}

/* In a pod or a build, the operator's variable cannot be told from the image's. */
static bool may_be_images(const struct spec *spec)
{
    const char *origin = spec->sources.count > 0 ? spec->sources.at[0].origin : NULL;

    if (!origin || pod_is_annotation(origin))
        return false;
    return spec->kind != &kinds[KIND_RUNTIME] || strcmp(origin, OCI_POLICY_VARIABLE) != 0;
}

int policy_source_read(const struct origin *origin, struct spec *spec, struct error *error)
{
    json_object *config = origin->config;
    const char *variable = oci_policy_variable(config), *saved = oci_saved_sources(config);
    AUTO_FREE char *errors = NULL;
    AUTO_FREE char *warnings = NULL;
    int err = 0;

    if (saved)
        err = read_saved_sources(saved, spec, error);
    else if (spec->pod_namespace)
        pod_find_policy(config, origin->bundle, spec, &warnings);
    else if (spec->kind->hides_policy_file)
        err = find_file(config, &spec->sources, error);
    if (!err && !saved && variable && spec->sources.count == 0 && !spec->kind->is_pause)
        err = add_variable(variable, origin, spec, error);
    if (!err && sources_compile(spec, true, &errors))
        return fail(error, -EINVAL, "%.*s", (int)strlen(errors) - 1, errors);
    if (warnings)
        text_append(&spec->warnings, warnings);
    if (may_be_images(spec))
        spec->offered = TAKE(spec->policy);
    return err;
}
