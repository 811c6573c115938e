#include "daemon/sandbox/kept.h"

#include <libgen.h>
#include <sys/inotify.h>

#include "daemon/daemon.h"
#include "protocol/logfile.h"
#include "protocol/records.h"

static json_object *unwritten; /* the records that the disk would not take, by their containers */
static struct event *retry_timer;
static int notices = -1;

const char *kept_id_of(const struct spec *spec)
{
    return spec->life_id ?: spec->container_id;
}

int kept_forget(const char *container_id, struct error *error)
{
    if (unwritten && container_id)
        json_object_object_del(unwritten, container_id);
    return record_remove(RECORD_KEPT, container_id, error);
}

/* With no edits yet. Earlier releases need the two keys for them all the same. */
static json_object *new_record(const struct spec *spec)
{
    json_object *record = spec_write(spec, SPEC_LIFELONG, json_new());

    json_set_text(record, "home", spec->engine_dir);
    json_set_text(record, "removed", "");
    json_set(record, "added", json_new_array());
    return record;
}

int kept_reset(const char *container_id, struct error *error)
{
    AUTO_JSON json_object *record = NULL;
    AUTO_SPEC struct spec lifelong = {0};

    if (record_load(RECORD_KEPT, container_id, &record, error) ||
        spec_read(&lifelong, SPEC_LIFELONG, record, error) ||
        !(lifelong.spent.count || lifelong.ca))
        return kept_forget(container_id, error);
    spec_set(&lifelong.engine_dir, json_get_text(record, "home"));
    AUTO_JSON json_object *rest = new_record(&lifelong);

    if (unwritten)
        json_object_object_del(unwritten, container_id);
    return record_store(RECORD_KEPT, container_id, rest, error);
}

/* ---- When a container goes ---- */

/* Its engine's whole store may only be unmounted, so that must still be there. */
bool kept_container_is_gone(const char *engine_dir)
{
    AUTO_FREE char *store = xstrdup(engine_dir);

    return access(engine_dir, F_OK) < 0 && errno == ENOENT && access(dirname(store), F_OK) == 0;
}

static void watch_engine_dir(const char *engine_dir)
{
    AUTO_FREE char *store = engine_dir ? xstrdup(engine_dir) : NULL;

    if (store && notices >= 0)
        inotify_add_watch(notices, dirname(store), IN_DELETE | IN_ONLYDIR);
}

/* `was_removed` says that a directory of this name has just gone, though it may be back by now. */
static void review(const char *id, bool was_removed)
{
    AUTO_JSON json_object *record = NULL;
    struct error ignored;
    const char *engine_dir =
        record_load(RECORD_KEPT, id, &record, &ignored) ? NULL : json_get_text(record, "home");
    AUTO_FREE char *ending = xasprintf("/%s", id);

    if (engine_dir &&
        (kept_container_is_gone(engine_dir) ||
         (was_removed && strlen(id) != FULL_ID_LEN && text_ends_with(engine_dir, ending))))
        kept_forget(id, &ignored);
    else
        watch_engine_dir(engine_dir);
}

static void review_all(void)
{
    AUTO(texts_free) struct texts ids = records_list(RECORD_KEPT);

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

/* ---- Storing and reading ---- */

static void retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    json_object_object_foreach (unwritten, id, record)
        if (record_store(RECORD_KEPT, id, record, &(struct error){""}) == 0)
            json_object_object_del(unwritten, id);
    if (json_object_object_length(unwritten) > 0)
        daemon_after(&retry_timer, NS_PER_S, retry, NULL);
}

/* An id that a user chose may be used again, for a container in another bundle. */
static bool is_anothers(json_object *record, const struct spec *spec)
{
    const char *engine_dir = json_get_text(record, "home");

    return strlen(kept_id_of(spec)) != FULL_ID_LEN && engine_dir && spec->engine_dir &&
           strcmp(engine_dir, spec->engine_dir) != 0;
}

static int write_or_queue(const struct spec *spec, json_object *record, struct error *error)
{
    int err = record_store(RECORD_KEPT, kept_id_of(spec), record, error);

    unwritten = unwritten ?: json_new();
    json_object_object_del(unwritten, kept_id_of(spec));
    watch_engine_dir(spec->engine_dir);
    if (err) {
        json_set(unwritten, kept_id_of(spec), json_object_get(record));
        daemon_after(&retry_timer, NS_PER_S, retry, NULL);
    }
    return err;
}

int kept_store(const struct spec *spec, const struct blob *lasting, struct error *error)
{
    static const char *const keys[] = {"policy", "kept", "removed", "added", "clock_ns"};

    if (!spec->kind->is_container || !kept_id_of(spec) || !lasting)
        return 0;
    AUTO_JSON json_object *edits = json_parse(lasting->at, lasting->len);
    AUTO_JSON json_object *record = new_record(spec);

    if (!json_object_is_type(edits, json_type_object))
        return fail(error, -EBADMSG, "its lasting edits are malformed");
    if (json_object_object_length(edits) == 0 && spec->spent.count == 0 && !spec->ca &&
        kept_forget(kept_id_of(spec), error) == 0)
        return 0;
    json_copy_keys(record, edits, keys, COUNT(keys));
    json_set_id(record, "boot", logfile_boot());
    if (json_get_text(edits, "policy"))
        spec_write(spec, SPEC_SOURCES, record);
    return write_or_queue(spec, record, error);
}

/* After a restart, a state file may be older than the record, so the record's own edits stay. */
void kept_store_counts(const struct spec *spec, const struct blob *lasting)
{
    AUTO_JSON json_object *record = NULL;
    struct error ignored;

    if (!spec->kind->is_container || !kept_id_of(spec))
        return;
    if (json_get(unwritten, kept_id_of(spec), json_type_object) ||
        record_load(RECORD_KEPT, kept_id_of(spec), &record, &ignored) || is_anothers(record, spec))
        kept_store(spec, lasting, &ignored);
    else
        write_or_queue(spec, spec_write(spec, SPEC_LIFELONG, record), &ignored);
}

int kept_catch_up(const struct spec *spec, const struct blob *lasting, struct error *error)
{
    return record_exists(RECORD_KEPT, kept_id_of(spec)) ? 0 : kept_store(spec, lasting, error);
}

void kept_note_engine_dir(const struct spec *spec)
{
    AUTO_JSON json_object *record = NULL;
    struct error ignored;

    if (!spec->engine_dir || record_load(RECORD_KEPT, kept_id_of(spec), &record, &ignored) ||
        json_get_text(record, "home"))
        return;
    json_set_text(record, "home", spec->engine_dir);
    if (record_store(RECORD_KEPT, kept_id_of(spec), record, &ignored) == 0)
        watch_engine_dir(spec->engine_dir);
}

/* From its first start in a boot, its deadlines go by that boot's clock, which nobody can set. */
static void tie_to_this_boot(const struct spec *spec, json_object *record)
{
    json_object *added = json_get(record, "added", json_type_array), *copy = NULL;
    bool has_deadline = false;

    for (size_t i = 0; i < json_count(added); i++)
        has_deadline |= json_get_id(json_at(added, i), "deadline_ns") != 0;
    if (!has_deadline || json_get_id(record, "boot") == logfile_boot())
        return;
    json_set_id(record, "boot", logfile_boot());
    json_set_id(record, "clock_ns", boot_time_ns());
    json_object_deep_copy(record, &copy, NULL);
    write_or_queue(spec, must(copy), &(struct error){""});
    json_object_put(copy);
}

int kept_read(struct spec *spec, json_object **edits, struct error *error)
{
    AUTO_JSON json_object *record = NULL;
    AUTO_SPEC struct spec lifelong = {0};

    if (notices >= 0)
        on_notices(notices, 0, NULL);
    json_object *waiting =
        kept_id_of(spec) ? json_get(unwritten, kept_id_of(spec), json_type_object) : NULL;
    int err = waiting ? 0 : record_load(RECORD_KEPT, kept_id_of(spec), &record, error);

    if (waiting)
        json_object_deep_copy(waiting, &record, NULL);
    if (err || is_anothers(must(record), spec))
        return err == -ENOENT ? 0 : err;
    if (spec_read(&lifelong, SPEC_LIFELONG, record, error))
        return fail(error, -EBADMSG, "the record of its edits is damaged: %s", error->text);
    tie_to_this_boot(spec, record);
    spec_copy(spec, &lifelong, SPEC_LIFELONG);
    spec_remove(SPEC_LIFELONG, record);
    *edits = TAKE(record);
    return 0;
}
