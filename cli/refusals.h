/* Records of the event log, gathered and then printed for people or as JSON lines. */
#pragma once

#include "cli/in_force.h"
#include "cli/sorter.h"
#include "cli/table.h"
#include "protocol/logfile.h"

struct refusals {
    const char *since; /* take only records from this time on, unless NULL */
    const char *run;   /* and only those of this run, unless NULL */
    bool groups;       /* like events become one record, with their "count" and "destination" */
    size_t count;      /* of events */
    uint64_t dropped, unwritten; /* as in struct drops */
    json_object *live;           /* the sandboxes, by name; or NULL */
    struct in_force policies;
    json_object *recent; /* groups, by their keys, which have yet to go into `by_group` */
    struct sorter by_group, by_time;
};

void refusals_free(struct refusals *refusals);
/* Before records are grouped: then each group says whether its refusals still stand. */
void refusals_learn_live(struct refusals *refusals);
/* A history_visitor, whose context is a `struct refusals`. */
void refusals_take(json_object *record, void *context);
/* The next record in order of time, as JSON; or NULL. */
const char *refusals_next(struct refusals *refusals);

/* Adds a cell with a record's local time. */
void refusals_add_time(struct table *table, json_object *record);
/* A row for each group of like events. */
void refusals_print_table(struct refusals *refusals, bool with_headings);
/* The same in brief, for what has ended. `fix` stands before each entry that it suggests. */
void refusals_print_summary(struct refusals *refusals, const char *name, const char *fix,
                            FILE *out);
