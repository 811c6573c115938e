/* The log's files and their room. Paths start from PATH_LOG, and protocol/logfile.h names them. */
#pragma once

#include "protocol/logfile.h"

/*
 * Where a directory is missing or a file is another user's, a write ends the process, so that the
 * daemon mends that. If it `follows_failure`, writes just fail for the first ten seconds.
 */
void log_store_open(uint32_t max_bytes, bool follows_failure);
/* How the latest write ended. */
int log_store_trouble(void);

/* What each of a sandbox's files may take. */
uint64_t log_store_file_max(void);
uint64_t log_store_size(const char *path);
void log_store_discard(const char *path);
/* Deletes the oldest of the files that match, until they take no more than `goal`. */
void log_store_trim(const char *pattern, uint64_t goal);

/* These return whether it was written. A line that is the last already is not added again. */
bool log_store_append(const char *path, json_object *record);
/* The newest lines are the ones that matter, so a full file pushes out the older one. */
bool log_store_roll(const char *directory, const char *name, json_object *record);
bool log_store_replace(const char *path, const char *text);
