/* `postern log`: what was refused, and what would allow it. */
#include "cli/log.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/inotify.h>

#include "base/file.h"
#include "cli/changes.h"
#include "cli/cursors.h"
#include "cli/fleet.h"
#include "cli/history.h"
#include "cli/requests.h"

/* Lets a burst gather, so that it is grouped and a flood is not read again for each line. */
#define FOLLOW_PAUSE_US 200000

enum {
    OPTION_FOLLOW = OPTION_OWN,
    OPTION_SINCE,
    OPTION_CHANGES,
    OPTION_REQUESTS,
    OPTION_CURSOR_FILE
};

/* What `log` can show. */
static const struct subject {
    const char *directory, *plural, *dropped;
    void (*print_table)(struct refusals *records, bool with_headings);
} of_refusals = {PATH_EVENTS, "refusals", "events", refusals_print_table},
  of_changes = {PATH_CHANGES, "changes", "changes", changes_print_table},
  of_requests = {PATH_REQUESTS, "requests", "requests", requests_print_table};

struct view {
    const struct subject *subject;
    char *name; /* NULL for every sandbox */
    struct fleet fleet;
    const char *since;
    bool as_json, follows, has_printed;
    struct cursors cursors;
    struct refusals *batch;
};

static void view_free(struct view *view)
{
    free(view->name);
    fleet_free(&view->fleet);
    json_object_put(view->cursors.by_path);
}

static void warn_of_dropped(const struct refusals *refusals, const char *what, FILE *out)
{
    if (refusals->dropped > refusals->unwritten)
        fprintf(out, "postern: warning: %" PRIu64 " more %s were dropped (events-per-second)\n",
                refusals->dropped - refusals->unwritten, what);
    if (refusals->unwritten)
        fprintf(out,
                "postern: warning: %" PRIu64 " more %s were dropped, since " HISTORY_UNWRITTEN "\n",
                refusals->unwritten, what);
}

void log_summarise(const char *name, uint64_t id, const char *fix, FILE *out)
{
    char run[LOGFILE_RUN_SIZE];
    AUTO(refusals_free) struct refusals refusals = {.run = logfile_run(id, run), .groups = true};

    if (history_sync(name) < 0 ||
        history_read(PATH_EVENTS, name, NULL, refusals_take, &refusals) < 0 || refusals.count == 0)
        return;
    refusals_print_summary(&refusals, name, fix, out);
    warn_of_dropped(&refusals, "events", out);
}

static void take_if_chosen(json_object *record, void *context)
{
    struct view *view = context;

    if (fleet_has_record(&view->fleet, record))
        refusals_take(record, view->batch);
}

static int gather(struct view *view, const char *name)
{
    AUTO_FREE char *cursor = cursors_get(&view->cursors, name);

    if (view->name && strcmp(name, view->name) != 0)
        return 0;

    int r = history_read(view->subject->directory, name, &cursor, take_if_chosen, view);

    cursors_set(&view->cursors, name, cursor);
    cursors_prune(&view->cursors, name);
    return r;
}

static int print_batch(struct view *view)
{
    if (view->batch->count == 0)
        return 0;
    if (view->as_json)
        for (const char *text; (text = refusals_next(view->batch));)
            puts(text);
    else
        view->subject->print_table(view->batch, !view->has_printed);
    view->has_printed = true;
    return fflush(stdout) != 0 || ferror(stdout) ? -EIO : 0;
}

/* Prints what is new under these names. */
static int show(struct view *view, json_object *names)
{
    AUTO(refusals_free)
    struct refusals refusals = {.since = view->since,
                                .groups = !view->as_json && view->subject == &of_refusals};
    sigset_t ending, before;
    int err = 0;

    view->batch = &refusals;
    if (refusals.groups && json_count(names) > 0)
        refusals_learn_live(&refusals);
    for (size_t i = 0; !err && i < json_count(names); i++)
        err = gather(view, json_text(json_at(names, i)));
    /* To end between printing and saving would repeat the batch at the next start. */
    sigemptyset(&ending);
    if (view->cursors.file)
        sigfillset(&ending);
    sigprocmask(SIG_BLOCK, &ending, &before);
    err = err ?: print_batch(view) ?: cursors_save(&view->cursors);
    sigprocmask(SIG_SETMASK, &before, NULL);
    view->batch = NULL;
    warn_of_dropped(&refusals, view->subject->dropped, stderr);
    return err ? STATUS_FAILED : STATUS_OK;
}

/* Waits, and returns the names whose files have changed, or NULL after an error. */
static json_object *await_changes(struct view *view, int watch)
{
    char buffer[65536] __attribute__((aligned(__alignof__(struct inotify_event))));
    ssize_t len = TEMP_FAILURE_RETRY(read(watch, buffer, sizeof(buffer)));
    AUTO_JSON json_object *names = json_new_array();
    AUTO_JSON json_object *seen = json_new();
    struct inotify_event *change;

    for (ssize_t at = 0; at < len; at += (ssize_t)(sizeof(*change) + change->len)) {
        change = (struct inotify_event *)(buffer + at);
        if (change->mask & IN_IGNORED)
            return NULL;
        if (change->mask & IN_Q_OVERFLOW) {
            cursors_prune(&view->cursors, NULL);
            return history_names(view->subject->directory);
        }
        if (!change->len || (!text_ends_with(change->name, LOGFILE_CURRENT) &&
                             !text_ends_with(change->name, LOGFILE_OLD)))
            continue;
        *strrchr(change->name, '.') = '\0';
        if (json_get_flag(seen, change->name))
            continue;
        if (change->mask & IN_DELETE) {
            cursors_prune(&view->cursors, change->name);
            continue;
        }
        json_push_text(names, change->name);
        json_set_flag(seen, change->name, true);
    }
    return len > 0 ? TAKE(names) : NULL;
}

static int follow(struct view *view)
{
    AUTO_FD int watch = inotify_init1(IN_CLOEXEC);

    if (watch < 0 || file_make_dirs(PATH_LOG, 0700) < 0 ||
        file_make_dirs(view->subject->directory, 0700) < 0 ||
        inotify_add_watch(watch, view->subject->directory, IN_MODIFY | IN_DELETE) < 0) {
        say("cannot watch %s: %s", view->subject->directory, strerror(errno));
        return STATUS_FAILED;
    }
    for (json_object *names = history_names(view->subject->directory); names;
         names = await_changes(view, watch)) {
        usleep(FOLLOW_PAUSE_US);

        int status = show(view, names);

        json_object_put(names);
        if (status != STATUS_OK)
            return status;
    }
    say("%s can no longer be watched", view->subject->directory);
    return STATUS_FAILED;
}

/* A sandbox that is being followed need not have started yet. */
static int choose_sandbox(struct view *view, const char *wanted)
{
    int r = history_find(wanted, &view->name);

    if (r == -ENOENT && view->follows && logfile_takes_name(wanted)) {
        say("waiting for a sandbox named '%s'", wanted);
        view->name = xstrdup(wanted);
        return 0;
    }
    if (r == -ENOENT)
        say("the log knows no sandbox '%s'; `postern log` shows them all", wanted);
    return r;
}

static int run_log(int argc, char **argv)
{
    static const struct option options[] = {
        {"follow", no_argument, NULL, OPTION_FOLLOW},
        {"since", required_argument, NULL, OPTION_SINCE},
        {"changes", no_argument, NULL, OPTION_CHANGES},
        {"requests", no_argument, NULL, OPTION_REQUESTS},
        {"cursor-file", required_argument, NULL, OPTION_CURSOR_FILE},
        FLEET_OPTIONS,
        JSON_OPTION,
        {0}};
    AUTO(view_free) struct view view = {.subject = &of_refusals};
    char since[LOGFILE_TIME_SIZE];
    uint64_t seconds = 0;

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1;) {
        if (option == OPTION_SINCE && parse_duration(optarg, &seconds) < 0)
            return cli_usage("'%s' is not a duration such as 90s, 10m or 1h", optarg);
        if (option == OPTION_SINCE)
            view.since = logfile_time(seconds, since);
        fleet_option(&view.fleet, option);
        if (option == OPTION_CHANGES || option == OPTION_REQUESTS) {
            const struct subject *subject = option == OPTION_CHANGES ? &of_changes : &of_requests;

            if (view.subject != &of_refusals && view.subject != subject)
                return cli_usage("give --changes or --requests, and not both");
            view.subject = subject;
        }
        view.cursors.file = option == OPTION_CURSOR_FILE ? optarg : view.cursors.file;
        view.follows |= option == OPTION_FOLLOW;
        view.as_json |= option == OPTION_JSON;
    }
    if (argc - optind > !view.fleet.is_chosen)
        return cli_usage("name one sandbox, or none");
    view.cursors.directory = view.subject->directory;
    if (history_sync(NULL) < 0 || (optind < argc && choose_sandbox(&view, argv[optind]) < 0) ||
        cursors_load(&view.cursors, view.name) < 0)
        return STATUS_FAILED;
    if (view.fleet.labels.count > 0)
        (void)fleet_find(&view.fleet, &(struct error){""});
    if (view.follows)
        return follow(&view);

    AUTO_JSON json_object *names = history_names(view.subject->directory);
    int status = show(&view, names);

    if (status == STATUS_OK && !view.has_printed && !view.as_json && !view.cursors.file)
        say("no %s are on record", view.subject->plural);
    return status;
}

const struct command command_log = {
    .name = "log",
    .summary = "Show what was refused, and the entry that would allow it",
    .help =
        "Usage: postern log [OPTIONS] [NAME]\n\n"
        "Shows the refusals of one sandbox or of all, ended ones too. A sandbox chooses\n"
        "what it asks for: read a suggestion before you paste it.\n\n"
        "  --follow          go on printing refusals as they come\n"
        "  --cursor-file F   go on where the last command with that file stopped\n"
        "  --requests        show the requests that the broker allowed, in place of refusals\n"
        "  --changes         show who attached, edited and detached, in place of "
        "refusals\n" FLEET_HELP "  --since DURATION  only those of the last 90s, 10m, 1h, 2d...\n"
        "  --json            print each event as a line of JSON\n\n"
        "Example:\n"
        "  sudo postern log my-agent --since 1h\n",
    .run = run_log,
};
