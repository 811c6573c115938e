/* Parsing the sources of a policy, once their bytes have been fetched. */
#pragma once

#include "protocol/control.h"

/* A request holds the sources and their normal form, both grown by JSON's escapes. */
#define SOURCES_BYTES_MAX (CONTROL_MESSAGE_MAX / 4)

/*
 * Each of the request's "sources" has an "origin", and a "text", an "errno" or a "refusal". The
 * result gets "errors"; or "policy", "warnings", "bytes", and the "entries" of each "stream".
 */
void source_texts_parse(json_object *request, json_object *result);
