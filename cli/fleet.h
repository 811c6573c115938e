/* --all and --label, in place of a sandbox's name. */
#pragma once

#include "cli/cli.h"

#define FLEET_HELP                                                                                 \
    "  --all             every sandbox\n"                                                          \
    "  --label KEY=VALUE every sandbox with this label; with several, with all of them\n"

struct fleet {
    bool is_chosen;
    struct labels labels;
    bool is_in_doubt;  /* the labels of some sandbox are not known, as has been said */
    json_object *live; /* after fleet_find(): those that match, as control_list() gives them */
};

void fleet_free(struct fleet *fleet);
/* Takes FLEET_OPTIONS, and returns whether it was one. */
bool fleet_option(struct fleet *fleet, int option);
/* Asks the engines for the labels that the daemon still lacks, and tells it. */
void fleet_learn_labels(void);
int fleet_find(struct fleet *fleet, struct error *error);
/* The same for an edit: prints what fails, and that nothing matches. Returns an exit status. */
int fleet_find_some(struct fleet *fleet);
/* Whether one of `live` matches only by a label that its image gave it. */
bool fleet_is_by_image(const struct fleet *fleet, json_object *sandbox);
/* Those of a record of the log, or else of its sandbox if that is in `live`; or NULL. */
json_object *fleet_labels_of(const struct fleet *fleet, json_object *record);
/* Whether a record of the log is of one that matches. */
bool fleet_has_record(const struct fleet *fleet, json_object *record);
