/*
 * Where a policy came from, as a JSON array of {"origin", "text"} and {"file"}. Clients read the
 * sources themselves, so the daemon opens no file that a user named, and `reload` can read again.
 */
#pragma once

#include "base/json.h"
#include "policies/policy.h"

void sources_add_text(json_object *sources, const char *origin, const char *text);
/* Stores `path` made absolute, with its symbolic links left in. */
void sources_add_file(json_object *sources, const char *path);

/* Reads every source into `policy` and seals it. On -EINVAL `reader` holds the errors. */
int sources_read(json_object *sources, struct policy_reader *reader, struct policy *policy);
/*
 * Reads every source and sets "policy" (normalised), "policy_bytes" and "sources" in `request`.
 * On -EINVAL `errors` holds every error, a line each, and the caller frees it. The limits here are
 * only what a control message can carry: the daemon applies the configured ones.
 */
int sources_to_request(json_object *sources, json_object *request, char **errors);
