/* Reading the event log, which needs no daemon. Failures are printed here. */
#pragma once

#include <sys/stat.h>

#include "protocol/logfile.h"

#define HISTORY_UNWRITTEN                                                                          \
    "the log could not be written: its disk was full, read-only or too slow, or the daemon was "   \
    "down"

/* Has the daemon, if one runs, write what it still holds of one sandbox, or with NULL of all. Fails
 * if the log is not ours to read. */
int history_sync(const char *name);
/* The name in the log that NAME stands for, by cli/naming.h. -ENOENT is left to the caller. */
int history_find(const char *wanted, char **name);
/* The names that have a file in one of the log's directories, as an array. */
json_object *history_names(const char *directory);

/*
 * The files of PATH_TRAFFIC, for one name or with NULL for all. The daemon first
 * writes what it has. `visit` gets each as a record. Returns false if it has warned of a loss.
 */
bool history_traffic(const char *name, void (*visit)(json_object *record, void *context),
                     void *context);

typedef void history_visitor(json_object *record, void *context);

/* For a reader whose place has been trimmed away. */
void history_warn_of_gap(const char *name);
/* Opens one of the log's files, if it is a plain file. */
int history_open(const char *path, FILE **file, struct stat *status);

/*
 * Visits a name's records in one of the log's directories, oldest first. With a `cursor`, which
 * starts as NULL and which the caller frees, it visits only those that it has not visited before.
 */
int history_read(const char *directory, const char *name, char **cursor, history_visitor *visit,
                 void *context);
