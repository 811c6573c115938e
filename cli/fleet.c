#include "cli/fleet.h"

#include "engines/labels.h"
#include "protocol/control.h"
#include "protocol/logfile.h"

void fleet_free(struct fleet *fleet)
{
    labels_free(&fleet->labels);
    json_object_put(TAKE(fleet->live));
}

bool fleet_option(struct fleet *fleet, int option)
{
    bool is_ours = option == OPTION_ALL || option == OPTION_LABEL;

    if (option == OPTION_LABEL)
        cli_label(&fleet->labels);
    fleet->is_chosen |= is_ours;
    return is_ours;
}

/* A container that has only just started must not slip past `update --label`. */
static bool complete_labels(json_object *sandboxes)
{
    bool has_asked = false;

    for (size_t i = 0; i < json_count(sandboxes); i++) {
        json_object *sandbox = json_at(sandboxes, i);
        const char *id = json_get_text(sandbox, "container_id");

        if (id && json_get_flag(sandbox, "lacks_labels")) {
            (void)labels_complete(id, json_get_text(sandbox, "home"), json_get_id(sandbox, "id"),
                                  &(struct error){""});
            has_asked = true;
        }
    }
    return has_asked;
}

void fleet_learn_labels(void)
{
    AUTO_JSON json_object *sandboxes = NULL;

    (void)control_list(&sandboxes, &(struct error){""});
    complete_labels(sandboxes);
}

int fleet_find(struct fleet *fleet, struct error *error)
{
    AUTO_JSON json_object *all = NULL;
    int err = control_list(&all, error);

    if (!err && fleet->labels.count > 0 && complete_labels(all)) {
        json_object_put(TAKE(all));
        err = control_list(&all, error);
    }
    fleet->live = json_new_array();
    for (size_t i = 0; i < json_count(all); i++) {
        json_object *sandbox = json_at(all, i);

        if (json_get_flag(sandbox, "hidden"))
            continue;
        if (labels_match(&fleet->labels, json_get(sandbox, "labels", json_type_object))) {
            json_push(fleet->live, json_object_get(sandbox));
        } else if (json_get_flag(sandbox, "lacks_labels")) {
            say("warning: %s is left out: its engine does not tell its labels",
                json_get_text(sandbox, "name"));
            fleet->is_in_doubt = true;
        }
    }
    return err;
}

int fleet_find_some(struct fleet *fleet)
{
    struct error error;
    int err = fleet_find(fleet, &error);

    if (!err && fleet->labels.count > 0 && json_count(fleet->live) == 0)
        err = fail(&error, -ENXIO, "no sandbox has %s; `postern list --json` shows their labels",
                   fleet->labels.count > 1 ? "those labels" : "that label");
    return cli_status(err, &error);
}

bool fleet_is_by_image(const struct fleet *fleet, json_object *sandbox)
{
    return !labels_match(&fleet->labels, json_get(sandbox, "own_labels", json_type_object));
}

/* A record from before its engine told the labels has none. */
json_object *fleet_labels_of(const struct fleet *fleet, json_object *record)
{
    json_object *labels = json_get(record, "labels", json_type_object);
    char run[LOGFILE_RUN_SIZE];

    for (size_t i = 0; !labels && i < json_count(fleet->live); i++)
        if (strcmp(json_get_text(record, "run") ?: "",
                   logfile_run(json_get_id(json_at(fleet->live, i), "id"), run)) == 0)
            return json_get(json_at(fleet->live, i), "labels", json_type_object);
    return labels;
}

bool fleet_has_record(const struct fleet *fleet, json_object *record)
{
    return fleet->labels.count == 0 || labels_match(&fleet->labels, fleet_labels_of(fleet, record));
}
