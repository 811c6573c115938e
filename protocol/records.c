#include "protocol/records.h"

#include <dirent.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/paths.h"
#include "protocol/control.h"

#define SUFFIX ".json"
#define RECORD_FORMAT 1
#define LOCK_FILE PATH_RUN "/attach.lock"

static const char *const directories[] = {
    [RECORD_ATTACHED] = PATH_ATTACHED,
    [RECORD_KEPT] = PATH_KEPT,
};

static int is_record(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && text_ends_with(entry->d_name, SUFFIX);
}

int records_scan(enum record_kind kind, struct texts *ids)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(directories[kind], &entries, is_record, alphasort);

    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;

        ARRAY_ADD(ids, must(strndup(name, strlen(name) - strlen(SUFFIX))));
        free(entries[i]);
    }
    return count < 0 && errno != ENOENT ? -errno : 0;
}

struct texts records_list(enum record_kind kind)
{
    struct texts ids = {0};

    (void)records_scan(kind, &ids);
    return ids;
}

/* One byte of one file, at the start of its id, so that containers do not wait for each other. */
int record_lock(const char *id, struct error *error)
{
    char digits[13];

    text_copy(digits, sizeof(digits), id);
    struct flock range = {
        .l_type = F_WRLCK, .l_start = llabs(strtoll(digits, NULL, 16)), .l_len = 1};
    AUTO_FD int fd = open(LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0 || TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &range)) < 0)
        return fail_errno(error, -errno, "cannot lock " LOCK_FILE);
    return take_fd(&fd);
}

static char *path_of(enum record_kind kind, const char *id)
{
    return sandbox_name_is_valid(id) ? xasprintf("%s/%s" SUFFIX, directories[kind], id)
                                     : xstrdup("");
}

bool record_exists(enum record_kind kind, const char *id)
{
    AUTO_FREE char *path = path_of(kind, id);

    return access(path, F_OK) == 0;
}

bool record_is_gone(enum record_kind kind, const char *id)
{
    AUTO_FREE char *path = path_of(kind, id);

    return access(path, F_OK) < 0 && errno == ENOENT;
}

int record_load(enum record_kind kind, const char *id, json_object **record, struct error *error)
{
    AUTO_FREE char *path = path_of(kind, id);
    AUTO_JSON json_object *read = NULL;
    int err = json_read_file(path, CONTROL_MESSAGE_MAX, &read);

    if (err == -EBADMSG || (!err && !json_object_is_type(read, json_type_object)))
        return fail(error, -EBADMSG, "%s is damaged", path);
    if (err)
        return fail_errno(error, err, "cannot read %s", path);
    /* Version 0.1.0 wrote no format. */
    if (json_get_int(read, "format", RECORD_FORMAT) != RECORD_FORMAT)
        return fail(error, -EPROTO, "%s is from a newer version of Postern", path);
    *record = TAKE(read);
    return 0;
}

int record_store(enum record_kind kind, const char *id, json_object *record, struct error *error)
{
    AUTO_FREE char *path = path_of(kind, id);
    int err = *path ? file_make_dirs(directories[kind], 0700) : -EINVAL;

    json_set_int(record, "format", RECORD_FORMAT);
    const char *text = json_line(record);

    /* After a crash, a lost edit would widen, and a lost record leave a container unconfined. */
    if (err || (err = file_replace_durably(path, text, strlen(text), 0600)))
        return fail_errno(error, err, "cannot write %s", *path ? path : directories[kind]);
    return 0;
}

int record_read(enum record_kind kind, const char *id, struct spec *spec, struct error *error)
{
    AUTO_JSON json_object *record = NULL;
    AUTO_FREE char *path = path_of(kind, id);
    int err = record_load(kind, id, &record, error);

    if (err || spec_read(spec, SPEC_RECORD, record, error) == 0)
        return err;
    spec_free(spec);
    return fail(error, -EBADMSG, "%s is damaged: %s", path, error->text);
}

int record_write(enum record_kind kind, const char *id, const struct spec *spec,
                 struct error *error)
{
    AUTO_JSON json_object *record = spec_write(spec, SPEC_RECORD, json_new());

    return record_store(kind, id, record, error);
}

int record_remove(enum record_kind kind, const char *id, struct error *error)
{
    AUTO_FREE char *path = path_of(kind, id);

    /* A read-only file system refuses even where there is nothing to remove. */
    if (record_exists(kind, id) && unlink(path) < 0 && errno != ENOENT)
        return fail_errno(error, -errno, "cannot remove %s", path);
    return 0;
}
