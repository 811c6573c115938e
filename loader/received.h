/* Has the kernel count what open streams have received and not yet acknowledged. */
#pragma once

#include "loader/kernel.h"

/* For the sandbox's streams in one network namespace. See bpf/received.h. */
int received_count(const struct kernel *kernel, const struct sandbox_config *config, int netns);
