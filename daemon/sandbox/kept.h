/*
 * The record of what lasts for a container's life: the edits that compiler/lasting.h chooses, its
 * use of upload limits, and its certificate authority.
 */
#pragma once

#include "daemon/sandbox/blobs.h"
#include "protocol/spec.h"

#define FULL_ID_LEN 64 /* of an id that an engine made */

/* What stands for a container through its restarts; or NULL. */
const char *kept_id_of(const struct spec *spec);
/* Whether the container that an engine kept in this directory has been removed. */
bool kept_container_is_gone(const char *engine_dir);

/* After a restart: deletes the records of containers that are gone, and watches for the rest. */
void kept_start(void);
/* After a failure the record holds while this daemon runs, and is tried again. */
int kept_store(const struct spec *spec, const struct blob *lasting, struct error *error);
/* The same when only its use of limits has changed. `lasting` may be NULL. */
void kept_store_counts(const struct spec *spec, const struct blob *lasting);
/* The same after a restart, but only for a container that has no record yet. */
int kept_catch_up(const struct spec *spec, const struct blob *lasting, struct error *error);
/* Gives a container that starts again its SPEC_LIFELONG. `edits` gets the rest, if it has a record.
 */
int kept_read(struct spec *spec, json_object **edits, struct error *error);
/* Version 0.1.0 did not know a container's `engine_dir`, so their records learn it at the next
 * start. */
void kept_note_engine_dir(const struct spec *spec);
int kept_forget(const char *container_id, struct error *error);
/* The same, but what is no edit stays. */
int kept_reset(const char *container_id, struct error *error);
