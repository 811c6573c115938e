/* `postern log --requests`, for people. */
#pragma once

#include "cli/refusals.h"

void requests_print_table(struct refusals *records, bool with_headings);
