/*
 * What the daemon says of the sandbox that a request is about. daemon/sandbox/compiling.c writes
 * that, and lists the inputs by name in "inputs".
 */
#pragma once

#include "compiler/settings.h"
#include "compiler/task.h"
#include "compiler/terms.h"

struct subject {
    struct task *task;
    json_object *client;    /* the request that the daemon got, or NULL */
    struct spec asked;      /* the same, read */
    json_object *stored;    /* the sandbox's terms, or NULL if it has none yet */
    struct terms terms;     /* the same, read; and its facts */
    struct policy in_force; /* empty if there is none */
    struct settings settings;
};

void subject_free(struct subject *subject);
int subject_read(struct subject *subject, struct task *task, struct error *error);
/* The terms once more, as they are stored. */
int subject_read_terms(const struct subject *subject, struct terms *terms, struct error *error);
/* The input of that name, as by file_read(). -ENOENT if there is none. */
int subject_read_input(const struct task *task, const char *name, char **text, size_t *len);
