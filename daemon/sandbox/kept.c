#include "daemon/sandbox/kept.h"

#include <libgen.h>
#include <sys/inotify.h>
#include <time.h>

#include "daemon/jobs.h"
#include "daemon/sandbox/compose.h"
#include "policies/ceiling.h"
#include "policies/entry.h"
#include "protocol/records.h"

#define FULL_ID_LEN 64

/* Those that the disk would not take, each with its `container_id`. */
static struct ARRAY(struct spec) unwritten;
static struct event *retry_timer;
static int notices = -1;

static const char *id_of(const struct spec *spec)
{
    return spec->life_id ?: spec->container_id;
}

/* What cannot be read is kept, and then stops the next start: it may have been a denial. */
static char *restrictions_of(const char *entries)
{
    AUTO_POLICY struct policy whole = {0};
    AUTO_POLICY struct policy parts = {0};

    if (policy_load(&whole, entries, &(struct error){""}))
        return xstrdup(entries);
    for (size_t i = 0; i < whole.count; i++)
        policy_add_restrictions(&parts, &whole, &whole.rules[i]);
    char *text = policy_format(&parts);

    if (text[0])
        text[strlen(text) - 1] = '\0';
    return text;
}

/* Of an entry, what it holds back lasts; what it allows or raises, only with --keep. */
static char *lasting_part(const struct addition *addition)
{
    return addition->is_kept ? xstrdup(addition->entry) : restrictions_of(addition->entry);
}

bool kept_addition(const struct addition *addition)
{
    AUTO_FREE char *part = lasting_part(addition);

    return part[0] != '\0';
}

bool kept_removal(const char *entry)
{
    struct entry read;

    return entry_parse(entry, strlen(entry), &read, &(struct error){""}) || !read.rule.deny;
}

/* A file that is read-only in a writable mount is writable again once the host has replaced it. */
static bool may_write_its_policy(const struct spec *spec)
{
    return spec->kind->hides_policy_file &&
           (spec->weak.count > 0 || (spec->sources.count > 0 && spec->sources.at[0].pin));
}

/* What to add to boot_ns() for the time of day. A record's deadlines must outlive a reboot. */
static uint64_t boot_time_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec - boot_ns();
}

/* What is no edit, and so outlasts `update --reset` too. */
static void copy_lifelong(struct spec *to, const struct spec *from)
{
    spec_set(&to->ca, from->ca);
    spec_set(&to->ca_key, from->ca_key);
    to->spent.count = 0;
    ARRAY_EACH (spent, &from->spent)
        ARRAY_ADD(&to->spent, *spent);
}

/* Returns whether there is any. */
static bool gather(const struct spec *spec, struct spec *kept)
{
    AUTO_FREE char *lines = xstrdup(spec->removed);
    char *end = kept->removed = xcalloc(strlen(lines) + 2, 1);

    for (char *rest = lines; rest && *rest;) {
        const char *entry = strsep(&rest, "\n");

        if (kept_removal(entry))
            end = stpcpy(stpcpy(end, entry), "\n");
    }
    ARRAY_EACH (added, &spec->added)
        if (kept_addition(added) && (!added->deadline_ns || added->deadline_ns > boot_ns()))
            ARRAY_ADD(
                &kept->added,
                (struct addition){lasting_part(added),
                                  added->deadline_ns ? added->deadline_ns + boot_time_ns() : 0,
                                  added->is_kept});
    /* One that can rewrite its file could list a revoked host in other words. */
    if (spec->own_policy || (kept->removed[0] && may_write_its_policy(spec)))
        spec_copy(kept, spec, SPEC_POLICY);
    kept->is_kept = spec->is_kept;
    spec_set(&kept->home, spec->home);
    spec_set(&kept->container_id, id_of(spec));
    copy_lifelong(kept, spec);
    return kept->policy || kept->added.count > 0 || kept->spent.count > 0 || kept->ca ||
           kept->removed[0];
}

static struct spec *find_unwritten(const char *id)
{
    ARRAY_EACH (kept, &unwritten)
        if (id && strcmp(kept->container_id, id) == 0)
            return kept;
    return NULL;
}

static void drop_unwritten(const char *id)
{
    struct spec *kept = find_unwritten(id);

    if (!kept)
        return;
    spec_free(kept);
    *kept = unwritten.at[--unwritten.count];
}

int kept_forget(const char *container_id, struct error *error)
{
    drop_unwritten(container_id);
    return record_remove(SHELF_KEPT, container_id, error);
}

int kept_reset(const char *container_id, struct error *error)
{
    AUTO_SPEC struct spec kept = {0};
    AUTO_SPEC struct spec counts = {.removed = xstrdup("")};

    if (record_read(SHELF_KEPT, container_id, &kept, error) || (kept.spent.count == 0 && !kept.ca))
        return kept_forget(container_id, error);
    drop_unwritten(container_id);
    copy_lifelong(&counts, &kept);
    spec_set(&counts.home, kept.home);
    return record_write(SHELF_KEPT, container_id, &counts, error);
}

/* ---- When a container goes ---- */

/* Its engine's whole store may only be unmounted, so that must still be there. */
static bool is_gone(const char *home)
{
    AUTO_FREE char *store = xstrdup(home);

    return access(home, F_OK) < 0 && errno == ENOENT && access(dirname(store), F_OK) == 0;
}

static void watch_home(const char *home)
{
    AUTO_FREE char *store = home ? xstrdup(home) : NULL;

    if (store && notices >= 0)
        inotify_add_watch(notices, dirname(store), IN_DELETE | IN_ONLYDIR);
}

/* `was_removed` says that a directory of this name has just gone, though it may be back by now. */
static void review(const char *id, bool was_removed)
{
    AUTO_SPEC struct spec kept = {0};
    struct error ignored;

    if (record_read(SHELF_KEPT, id, &kept, &ignored) || !kept.home)
        return;
    AUTO_FREE char *ending = xasprintf("/%s", id);

    if (is_gone(kept.home) ||
        (was_removed && strlen(id) != FULL_ID_LEN && text_ends_with(kept.home, ending)))
        kept_forget(id, &ignored);
    else
        watch_home(kept.home);
}

static void review_all(void)
{
    AUTO(texts_free) struct texts ids = records_list(SHELF_KEPT);

    ARRAY_EACH (id, &ids)
        review(*id, false);
}

static void on_notices(int fd, short what UNUSED, void *arg UNUSED)
{
    _Alignas(struct inotify_event) char buffer[4096];

    for (ssize_t len; (len = read(fd, buffer, sizeof(buffer))) > 0;) {
        for (const char *at = buffer; at < buffer + len;) {
            const struct inotify_event *notice = (const struct inotify_event *)at;

            /* An engine names the directory by the container's id. A bundle's may have any name. */
            if (notice->len > 0)
                review(notice->name, true);
            if (notice->len == 0 || strlen(notice->name) != FULL_ID_LEN)
                review_all();
            at += sizeof(*notice) + notice->len;
        }
    }
}

void kept_start(void)
{
    notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (notices >= 0)
        daemon_watch(notices, on_notices, NULL);
    review_all();
}

/* ---- Storing and applying ---- */

static void retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    struct error ignored;

    for (size_t i = unwritten.count; i-- > 0;)
        if (record_write(SHELF_KEPT, unwritten.at[i].container_id, &unwritten.at[i], &ignored) == 0)
            drop_unwritten(unwritten.at[i].container_id);
    if (unwritten.count > 0)
        daemon_after(&retry_timer, NS_PER_S, retry, NULL);
}

static int write_out(void *kept, struct error *error)
{
    return record_write(SHELF_KEPT, ((struct spec *)kept)->container_id, kept, error);
}

static int store(const struct spec *spec, bool may_wait, struct error *error)
{
    AUTO_SPEC struct spec kept = {0};

    if (!spec->kind->is_container || !id_of(spec))
        return 0;
    drop_unwritten(id_of(spec));
    int err = gather(spec, &kept)
                  ? (may_wait ? job_await(write_out, &kept, error) : write_out(&kept, error))
                  : record_remove(SHELF_KEPT, id_of(spec), error);

    watch_home(kept.home);
    if (err) {
        ARRAY_ADD(&unwritten, kept);
        kept = (struct spec){0};
        daemon_after(&retry_timer, NS_PER_S, retry, NULL);
    }
    return err;
}

int kept_store(const struct spec *spec, struct error *error)
{
    return store(spec, true, error);
}

int kept_store_now(const struct spec *spec, struct error *error)
{
    return store(spec, false, error);
}

int kept_catch_up(const struct spec *spec, struct error *error)
{
    return record_exists(SHELF_KEPT, id_of(spec)) ? 0 : kept_store(spec, error);
}

void kept_note_home(const struct spec *spec)
{
    AUTO_SPEC struct spec kept = {0};
    struct error ignored;

    if (!spec->home || record_read(SHELF_KEPT, id_of(spec), &kept, &ignored) || kept.home)
        return;
    spec_set(&kept.home, spec->home);
    if (record_write(SHELF_KEPT, id_of(spec), &kept, &ignored) == 0)
        watch_home(kept.home);
}

/* An id that a user chose may be used again, for a container in another bundle. */
static bool is_anothers(const struct spec *kept, const struct spec *spec)
{
    return strlen(id_of(spec)) != FULL_ID_LEN && kept->home && spec->home &&
           strcmp(kept->home, spec->home) != 0;
}

int kept_apply(struct spec *spec, bool widening, struct error *error)
{
    AUTO_SPEC struct spec kept = {0};

    if (notices >= 0)
        on_notices(notices, 0, NULL);
    const struct spec *waiting = find_unwritten(id_of(spec));
    int err = waiting ? 0 : record_read(SHELF_KEPT, id_of(spec), &kept, error);

    if (waiting)
        spec_copy(&kept, waiting, SPEC_KEPT);
    if (err || is_anothers(&kept, spec))
        return err == -ENOENT ? 0 : err;
    if (kept.policy) {
        compose_override(spec, &kept);
        spec->is_kept = kept.is_kept && widening;
        spec->is_cut = !spec->is_kept;
    }
    spec_set(&spec->removed, kept.removed);
    copy_lifelong(spec, &kept);
    ARRAY_EACH (added, &kept.added) {
        uint64_t booted = boot_time_ns();

        if ((widening || !added->is_kept) && (!added->deadline_ns || added->deadline_ns > booted))
            ARRAY_ADD(&spec->added,
                      (struct addition){xstrdup(added->entry),
                                        added->deadline_ns ? added->deadline_ns - booted : 0,
                                        added->is_kept});
    }
    return 0;
}
