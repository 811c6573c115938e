#include "daemon/sandbox/quarantine_orders.h"

#include "base/file.h"
#include "daemon/sandbox/kept.h"
#include "protocol/control.h"
#include "protocol/logfile.h"

#define FORMAT 1

static json_object *orders;
static struct event *retry_timer;

static json_object *labels_of(json_object *order)
{
    return json_get(order, "labels", json_type_object);
}

static bool is_well_formed(json_object *stored)
{
    json_object *list = json_get(stored, "orders", json_type_array);

    for (size_t i = 0; i < json_count(list); i++)
        if (!labels_of(json_at(list, i)) == !json_get_text(json_at(list, i), "id"))
            return false;
    return list && json_get_int(stored, "format", 0) == FORMAT;
}

void quarantine_orders_load(void)
{
    AUTO_JSON json_object *stored = NULL;
    int err = json_read_file(PATH_QUARANTINE, CONTROL_MESSAGE_MAX, &stored);

    orders = is_well_formed(stored) ? json_object_get(json_get(stored, "orders", json_type_array))
                                    : json_new_array();
    if (err == -ENOENT || is_well_formed(stored))
        return;
    json_set(json_push(orders, json_new()), "labels", json_new());
    say(PATH_QUARANTINE " is damaged or cannot be read, so every sandbox is in quarantine until "
                        "`postern quarantine --all --undo`");
}

/* With no order left there is no file, so that a full disk does not prevent the last undo. */
static int store(json_object *list, struct error *error)
{
    AUTO_JSON json_object *stored = json_new();

    json_set_int(stored, "format", FORMAT);
    json_set(stored, "orders", json_object_get(list));
    const char *text = json_line(stored);
    int err = 0;

    if (json_count(list) > 0)
        err = file_make_dirs(PATH_LIB, 0700)
                  ?: file_replace_durably(PATH_QUARANTINE, text, strlen(text), 0600);
    else if (access(PATH_QUARANTINE, F_OK) == 0 && unlink(PATH_QUARANTINE) < 0)
        err = -errno;
    return err ? fail_errno(error, err, "cannot write " PATH_QUARANTINE) : 0;
}

static void retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    if (store(orders, &(struct error){""}))
        daemon_after(&retry_timer, NS_PER_S, retry, NULL);
}

/* Of a sandbox whose state is lost, only its cgroup tells the container. The caller frees it. */
static char *id_in_path(const struct sandbox *sandbox)
{
    for (const char *at = sandbox->spec.kind ? "" : sandbox->path; *at; at++)
        if (strspn(at, "0123456789abcdef") == FULL_ID_LEN)
            return must(strndup(at, FULL_ID_LEN));
    return NULL;
}

json_object *quarantine_order_of(const struct sandbox *sandbox)
{
    const struct spec *spec = &sandbox->spec;
    AUTO_FREE char *in_path = id_in_path(sandbox);
    const char *id = spec->kind && spec->kind->is_container ? kept_id_of(spec) : in_path;
    json_object *order = json_new();
    char run[LOGFILE_RUN_SIZE];

    json_set_text(order, "id", id ?: logfile_run(sandbox->config.id, run));
    json_set_text(order, "name", spec->name);
    if (id)
        json_set_text(order, "home", spec->engine_dir);
    else
        json_set_id(order, "cgroup_id", sandbox->config.id);
    return order;
}

bool quarantine_order_is_in_use(json_object *order)
{
    const struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (quarantine_order_covers(order, sandbox))
            return true;
    return false;
}

static bool has_ended(json_object *order)
{
    const char *home = json_get_text(order, "home");

    return (json_get_id(order, "cgroup_id") || (home && kept_container_is_gone(home))) &&
           !quarantine_order_is_in_use(order);
}

void quarantine_orders_prune(void)
{
    size_t count = json_count(orders = orders ?: json_new_array());

    for (size_t i = count; i-- > 0;)
        if (has_ended(json_at(orders, i)))
            json_object_array_del_idx(orders, i, 1);
    if (json_count(orders) < count)
        retry(-1, 0, NULL);
}

json_object *quarantine_orders(void)
{
    quarantine_orders_prune();
    return orders;
}

static bool are_same(json_object *a, json_object *b)
{
    return labels_of(a) ? json_object_equal(labels_of(a), labels_of(b))
                        : text_equals(json_get_text(a, "id"), json_get_text(b, "id"));
}

static json_object *all_but(json_object *order)
{
    json_object *rest = json_new_array();

    for (size_t i = 0; i < json_count(orders); i++)
        if (!are_same(json_at(orders, i), order))
            json_push(rest, json_object_get(json_at(orders, i)));
    return rest;
}

int quarantine_orders_add(json_object *order, struct error *unstored, struct error *error)
{
    AUTO_JSON json_object *next = all_but(order);
    bool is_for_all = labels_of(order) && json_object_object_length(labels_of(order)) == 0;

    json_push(next, order);
    if (json_count(next) > QUARANTINE_ORDERS_MAX && !is_for_all)
        return fail(error, -ENOSPC, "%d quarantines stand already; undo some, or use --all",
                    QUARANTINE_ORDERS_MAX);
    json_object_put(orders);
    orders = TAKE(next);
    if (store(orders, unstored))
        daemon_after(&retry_timer, NS_PER_S, retry, NULL);
    return 0;
}

int quarantine_orders_remove(json_object *order, struct error *error)
{
    AUTO_JSON json_object *next = all_but(order);

    if (json_count(next) == json_count(orders))
        return -ENOENT;
    int err = store(next, error);

    if (err)
        return fail(error, err, "%s; nothing was changed", error->text);
    json_object_put(orders);
    orders = TAKE(next);
    return 0;
}

static bool may_have_labels(const struct spec *spec, json_object *wanted)
{
    AUTO_JSON json_object *own = json_new();

    labels_put(own, "labels", &spec->labels, false);
    json_object_object_foreach (wanted, key, value) {
        const char *has = json_get_text(labels_of(own), key);

        /* A damaged sandbox may have no kind, and then nothing else is known of it either. */
        if (has ? !json_is_text(value, has) : spec->kind && !spec->lacks_labels)
            return false;
    }
    return true;
}

bool quarantine_order_covers(json_object *order, const struct sandbox *sandbox)
{
    const char *id = json_get_text(order, "id");
    char run[LOGFILE_RUN_SIZE];

    if (!id)
        return may_have_labels(&sandbox->spec, labels_of(order));
    AUTO_FREE char *in_path = id_in_path(sandbox);

    /* An order for a stopped container, or for a damaged sandbox, has another of its ids. */
    return text_equals(id, in_path) || text_equals(id, sandbox->spec.life_id) ||
           text_equals(id, sandbox->spec.container_id) ||
           (json_get_id(order, "cgroup_id") == sandbox->config.id &&
            text_equals(id, logfile_run(sandbox->config.id, run)));
}

json_object *quarantine_orders_covering(const struct sandbox *sandbox)
{
    for (size_t i = 0; i < json_count(orders); i++)
        if (quarantine_order_covers(json_at(orders, i), sandbox))
            return json_at(orders, i);
    return NULL;
}

char *quarantine_order_words(json_object *order)
{
    char *words = NULL;

    if (!labels_of(order))
        return xstrdup(json_get_text(order, "name") ?: json_get_text(order, "id"));
    json_object_object_foreach (labels_of(order), key, value) {
        AUTO_FREE char *option = xasprintf("%s--label %s=%s", words ? " " : "", key,
                                           json_object_get_string(value) ?: "");

        text_append(&words, option);
    }
    return words ?: xstrdup("--all");
}
