#include "cli/history.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "base/file.h"
#include "cli/naming.h"
#include "protocol/control.h"

#define FILE_BYTES_MAX (256U << 20)
/* A cursor is the start of a line, which holds its time to the microsecond. */
#define CURSOR_LEN (sizeof("{\"format\":1,\"time\":\"") + LOGFILE_TIME_SIZE - 1)

int history_sync(const char *name)
{
    AUTO_JSON json_object *request = control_request("sync");
    struct error error;

    if (access(PATH_EVENTS, R_OK) < 0 && errno == EACCES) {
        say("only root and the reader-group may read " PATH_LOG "; use sudo");
        return -EACCES;
    }
    json_set_text(request, "name", name);
    if (control_daemon_runs() && control_call(request, -1, NULL, &error))
        say("warning: the latest events may be missing: %s", error.text);
    return 0;
}

static json_object *names_in(const char *pattern)
{
    AUTO(globfree) glob_t found = {0};
    json_object *names = json_new_array();

    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *name = strrchr(found.gl_pathv[i], '/') + 1;

        name[strlen(name) - strlen(LOGFILE_CURRENT)] = '\0';
        if (logfile_takes_name(name))
            json_push_text(names, name);
    }
    return names;
}

json_object *history_names(const char *directory)
{
    AUTO_FREE char *pattern = xasprintf("%s/*" LOGFILE_CURRENT, directory);

    return names_in(pattern);
}

/* A name's older file, and its current one. Either may be NULL. */
struct parts {
    FILE *files[2];
    size_t at;
    char *line;
    size_t size;
};

static void parts_close(struct parts *parts)
{
    for (size_t i = 0; i < COUNT(parts->files); i++)
        if (parts->files[i])
            fclose(parts->files[i]);
    free(parts->line);
}

/* The recorder's user owns the directories, so root follows no link there, and waits for no pipe.
 */
int history_open(const char *path, FILE **file, struct stat *status)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0 || fstat(fd, status) < 0)
        return -errno;
    if (!S_ISREG(status->st_mode))
        return -EMEDIUMTYPE;
    *file = must(fdopen(take_fd(&fd), "r"));
    return 0;
}

/* A file that is missing reads as empty. */
static int open_part(const char *directory, const char *name, const char *suffix, FILE **file,
                     struct stat *status)
{
    AUTO_FREE char *path = xasprintf("%s/%s%s", directory, name, suffix);
    int err = history_open(path, file, status);

    if (err && err != -ENOENT)
        say("cannot read %s: %s", path, errno_text(err));
    return err == -ENOENT ? 0 : err;
}

/* The current file is opened first. If it then becomes the old one, the two are the same. */
static int parts_open(const char *directory, const char *name, struct parts *parts)
{
    struct stat current = {0}, old = {0};
    int err = open_part(directory, name, LOGFILE_CURRENT, &parts->files[1], &current)
                  ?: open_part(directory, name, LOGFILE_OLD, &parts->files[0], &old);

    if (parts->files[0] && parts->files[1] && old.st_ino == current.st_ino)
        fclose(TAKE(parts->files[0]));
    return err;
}

/* The next line that is whole, without its end; or NULL. */
static const char *parts_next(struct parts *parts)
{
    for (; parts->at < COUNT(parts->files); parts->at++) {
        FILE *file = parts->files[parts->at];

        for (ssize_t len; file && (len = getline(&parts->line, &parts->size, file)) > 0 &&
                          parts->line[len - 1] == '\n';) {
            /* A power cut can leave zeros in a file. */
            const char *zero = memrchr(parts->line, '\0', (size_t)len),
                       *line = zero && zero[1] != '\n' ? zero + 1 : parts->line;

            parts->line[len - 1] = '\0';
            if (*line)
                return line;
        }
    }
    return NULL;
}

static void warn_of_loss(const char *directory, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s" LOGFILE_CURRENT, directory, name);
    struct stat status;

    if (lstat(path, &status) == 0 &&
        ((status.st_mode & LOGFILE_LOSS_MARK) || (access(path, W_OK) < 0 && errno == EROFS)))
        say("warning: the log's disk could not be written, so events of %s may be missing", name);
}

void history_warn_of_gap(const char *name)
{
    say("warning: the log of %s no longer reaches back to where this stopped, so events may "
        "be missing; see log-max-bytes",
        name);
}

static void skip_past(struct parts *parts, const char *cursor, const char *name)
{
    for (const char *line; (line = parts_next(parts));)
        if (text_starts_with(line, cursor))
            return;
    history_warn_of_gap(name);
    for (parts->at = COUNT(parts->files); parts->at > 0; parts->at--)
        if (parts->files[parts->at - 1])
            fseek(parts->files[parts->at - 1], 0, SEEK_SET);
}

static int visit_lines(struct parts *parts, const char *directory, const char *name, char **cursor,
                       history_visitor *visit, void *context)
{
    char last[CURSOR_LEN + 1] = "";
    size_t unreadable = 0;

    for (const char *line; (line = parts_next(parts));) {
        AUTO_JSON json_object *record = json_parse(line, strlen(line));

        snprintf(last, sizeof(last), "%s", line);
        if (json_get_int(record, "format", 0) == LOGFILE_FORMAT && json_get_text(record, "time") &&
            json_get_text(record, "run") && json_get_text(record, "sandbox"))
            visit(record, context);
        else
            unreadable++;
    }
    if (unreadable)
        say("warning: %zu lines of %s in %s are damaged or from a newer Postern", unreadable, name,
            directory);
    if (cursor && last[0])
        spec_set(cursor, last);
    for (size_t i = 0; i < COUNT(parts->files); i++) {
        if (parts->files[i] && ferror(parts->files[i])) {
            say("cannot read the log of %s in %s", name, directory);
            return -EIO;
        }
    }
    return 0;
}

int history_read(const char *directory, const char *name, char **cursor, history_visitor *visit,
                 void *context)
{
    AUTO(parts_close) struct parts parts = {0};
    int err = parts_open(directory, name, &parts);

    if (err)
        return err;
    if (cursor && *cursor)
        skip_past(&parts, *cursor, name);
    else
        warn_of_loss(directory, name);
    return visit_lines(&parts, directory, name, cursor, visit, context);
}

/* Every line of a run names its container, so the first will do. */
static json_object *describe_run(const char *name)
{
    AUTO_FREE char *path = xasprintf(PATH_RUNS "/%s" LOGFILE_CURRENT, name);
    AUTO_FILE FILE *file = NULL;
    char line[1024] = "";
    AUTO_JSON json_object *first =
        !history_open(path, &file, &(struct stat){0}) && fgets(line, sizeof(line), file)
            ? json_parse(line, strlen(line))
            : NULL;
    json_object *run = json_new();

    json_set_text(run, "name", name);
    json_set_text(run, "time", json_get_text(first, "time") ?: "");
    json_set_text(run, "container_id", json_get_text(first, "container_id"));
    return run;
}

static int compare_runs(const void *a, const void *b)
{
    return strcmp(json_get_text(*(json_object *const *)a, "time"),
                  json_get_text(*(json_object *const *)b, "time"));
}

/* Those of the log, oldest first, and then the live ones. */
static json_object *all_sandboxes(void)
{
    AUTO_JSON json_object *names =
        names_in("{" PATH_RUNS "," PATH_EVENTS "," PATH_CHANGES "}/*" LOGFILE_CURRENT);
    AUTO_JSON json_object *live = NULL;
    json_object *all = json_new_array();
    struct error ignored;

    for (size_t i = 0; i < json_count(names); i++)
        json_push(all, describe_run(json_text(json_at(names, i))));
    json_object_array_sort(all, compare_runs);
    (void)control_list(&live, &ignored);
    for (size_t i = 0; i < json_count(live); i++)
        json_push(all, json_object_get(json_at(live, i)));
    return all;
}

int history_find(const char *wanted, char **name)
{
    AUTO_JSON json_object *sandboxes = all_sandboxes();
    AUTO(named_free) struct named found = {0};
    struct error error;
    int err = naming_find(wanted, sandboxes, &found, &error);

    if (err == -ENOTUNIQ)
        say("%s", error.text);
    if (err || (!found.sandbox && !found.is_shadowed))
        return err == -ENOTUNIQ ? err : -ENOENT;
    /* Reading changes nothing, and a job's log is wanted most when its container was made anew. */
    if (!found.sandbox)
        say("warning: the container '%s' has no log; this is an earlier sandbox of that name",
            wanted);
    *name = found.sandbox ? TAKE(found.sandbox) : xstrdup(wanted);
    return 0;
}

bool history_traffic(const char *name, history_visitor *visit, void *context)
{
    AUTO_JSON json_object *request = control_request("traffic");
    AUTO_FREE char *pattern = xasprintf(PATH_TRAFFIC "/%s@*.json", name ? name : "*");
    AUTO(globfree) glob_t found = {0};
    struct error error;

    json_set_text(request, "name", name);
    bool is_whole = access(PATH_STATE, F_OK) < 0 || control_call(request, -1, NULL, &error) == 0;

    if (!is_whole)
        say("warning: the latest traffic may be missing: %s", error.text);
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        AUTO_FILE FILE *file = NULL;
        AUTO_FREE char *text = NULL;
        size_t len = 0;
        struct stat status = {0};
        int err = history_open(found.gl_pathv[i], &file, &status)
                      ?: file_read_fd(fileno(file), FILE_BYTES_MAX, &text, &len);
        AUTO_JSON json_object *record = err ? NULL : json_parse(text, len);

        const char *base = basename(found.gl_pathv[i]);
        bool lacks_some = status.st_mode & LOGFILE_LOSS_MARK;

        if (lacks_some)
            say("warning: the log's disk could not be written, so traffic of %.*s is missing",
                (int)strcspn(base, "@"), base);
        is_whole &= !lacks_some;
        if (json_get_int(record, "format", 0) == LOGFILE_FORMAT && json_get_text(record, "time") &&
            json_get_text(record, "sandbox"))
            visit(record, context);
        else if (err != -ENOENT && !lacks_some)
            say("warning: %s is damaged, or from a newer Postern", found.gl_pathv[i]);
    }
    return is_whole;
}
