/* What is stored about a container for as long as it exists: a file of each kind, by its id. */
#pragma once

#include "protocol/spec.h"

enum record_kind {
    RECORD_ATTACHED, /* SPEC_RECORD: it is to be attached again when it restarts */
    RECORD_KEPT,     /* the edits that it then gets back */
};

/* The containers' ids. */
struct texts records_list(enum record_kind kind);
/* The same, for a caller that must tell an empty directory from one that cannot be read. */
int records_scan(enum record_kind kind, struct texts *ids);
/* Returns a descriptor that keeps others who attach this container waiting, until it is closed. */
int record_lock(const char *id, struct error *error);

/* To these, a NULL id, or one that is no file's name, has no record. */
bool record_exists(enum record_kind kind, const char *id);
/* Neither holds for one that cannot be looked at. */
bool record_is_gone(enum record_kind kind, const char *id);
/* -ENOENT if there is none. */
int record_load(enum record_kind kind, const char *id, json_object **record, struct error *error);
int record_store(enum record_kind kind, const char *id, json_object *record, struct error *error);
/* The same two for SPEC_RECORD. A failure leaves `spec` empty. */
int record_read(enum record_kind kind, const char *id, struct spec *spec, struct error *error);
int record_write(enum record_kind kind, const char *id, const struct spec *spec,
                 struct error *error);
/* Succeeds if there was none. */
int record_remove(enum record_kind kind, const char *id, struct error *error);
