/* A call of the compiler that is all JSON, for one of compiler/read_operations.h. */
#pragma once

#include "protocol/compiler_link.h"

#define COMPILER_MALFORMED COMPILER_PROGRAM " gave a malformed result"

/* compiler_run(), but in a process that can start no program. */
extern int (*compiler_runner)(struct compiler_call *call, const int *inputs, size_t count,
                              struct error *error);

json_object *compiler_request(const char *op);
/* The caller puts `result`, an object of at most CONTROL_MESSAGE_MAX bytes. */
int compiler_ask(json_object *request, json_object **result, struct error *error);
