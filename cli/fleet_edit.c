#include "cli/fleet_edit.h"

#include <sys/param.h>

#include "cli/live.h"
#include "protocol/control.h"

struct plan {
    json_object *requests; /* one for each sandbox that it is to change */
    json_object *absent;   /* for each entry of a revoke, how many lack it */
    size_t tried;
    int status;
};

static void plan_free(struct plan *plan)
{
    json_object_put(plan->requests);
    json_object_put(plan->absent);
}

static json_object *request_for(const struct fleet *fleet, json_object *edit, json_object *sandbox)
{
    json_object *request = json_new();

    json_object_object_foreach (edit, key, value)
        json_set(request, key, json_object_get(value));
    json_set_text(request, "name", json_get_text(sandbox, "name"));
    json_set_id(request, "cgroup_id", json_get_id(sandbox, "id"));
    json_set_flag(request, "must_narrow", fleet_is_by_image(fleet, sandbox));
    json_set_flag(request, "is_one_of_many", true);
    return request;
}

static int report_failure(json_object *request, int err, struct error *error)
{
    fail(error, err, "%s: %s", json_get_text(request, "name"), error->text);
    return cli_status(err, error);
}

static void try_one(struct plan *plan, json_object *request)
{
    AUTO_FREE char *op = xstrdup(json_get_text(request, "op"));
    AUTO_FREE char *trial = xasprintf(CONTROL_TRY "%s", op);
    AUTO_JSON json_object *reply = NULL;
    struct error error;

    json_set_text(request, "op", trial);
    int err = control_call(request, -1, &reply, &error);
    json_object *absent = json_get(reply, "absent", json_type_array);

    json_set_text(request, "op", op);
    if (err == -EXDEV)
        say("warning: %s is left out: %s", json_get_text(request, "name"), error.text);
    int status = !err || err == -EXDEV || err == -ENXIO /* it has ended meanwhile */
                     ? STATUS_OK
                     : report_failure(request, err, &error);

    plan->status = MAX(plan->status, status);
    if (err)
        return;
    plan->tried++;
    for (size_t i = 0; i < json_count(absent); i++) {
        const char *entry = json_text(json_at(absent, i));

        json_set_int(plan->absent, entry, json_get_int(plan->absent, entry, 0) + 1);
    }
    json_push(plan->requests, json_object_get(request));
}

/* A revoke takes an entry from those that have it. One that none has is likely mistyped. */
static void check_absent(struct plan *plan)
{
    json_object_object_foreach (plan->absent, entry, count) {
        if ((size_t)json_object_get_int64(count) < plan->tried)
            continue;
        say("'%s' is none of these sandboxes' own entries", entry);
        plan->status = MAX(plan->status, STATUS_FAILED);
    }
}

void fleet_edit_print(json_object *reply, const char *what)
{
    live_print_change(reply, what);
    live_print_entries(reply, "open", "still open");
}

/* One that fails now, on a full disk say, does not hold back the others. */
static int apply_one(const struct fleet_edit *edit, json_object *request)
{
    AUTO_JSON json_object *reply = NULL;
    struct error error;
    int err = control_call(request, -1, &reply, &error);
    const struct kind *kind =
        kind_find(json_get_text(json_get(reply, "sandbox", json_type_object), "kind"));

    cli_warn(reply);
    if (err)
        return err == -ENXIO ? STATUS_OK : report_failure(request, err, &error);
    AUTO_FREE char *what = edit->describe(edit->context, kind && kind->is_container, reply);

    fleet_edit_print(reply, what);
    return STATUS_OK;
}

int fleet_edit(struct fleet *fleet, const struct fleet_edit *edit)
{
    AUTO(plan_free) struct plan plan = {.requests = json_new_array(), .absent = json_new()};
    int status = fleet_find_some(fleet);

    for (size_t i = 0; !status && i < json_count(fleet->live); i++) {
        AUTO_JSON json_object *request = request_for(fleet, edit->request, json_at(fleet->live, i));
        int checked = edit->check(edit->context, json_get_text(request, "name"), request);

        plan.status = MAX(plan.status, checked);
        if (!checked)
            try_one(&plan, request);
    }
    if (status)
        return status;
    check_absent(&plan);
    if (plan.status || plan.tried == 0) {
        say("no sandbox was changed");
        return plan.status ?: fleet->labels.count > 0 ? STATUS_FAILED : STATUS_OK;
    }
    for (size_t i = 0; i < json_count(plan.requests); i++) {
        int applied = apply_one(edit, json_at(plan.requests, i));

        status = MAX(status, applied);
    }
    return status ?: fleet->is_in_doubt ? STATUS_FAILED : STATUS_OK;
}
