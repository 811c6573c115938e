/* What a secret may be. */
#pragma once

#include "protocol/secrets.h"

/* Checks all but its value, and completes its hosts. `difference` names those, for the record. */
int secret_form_settle(struct secret *secret, json_object **difference, struct error *error);
