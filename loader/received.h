/* Has the kernel count what open streams have received and not yet acknowledged. */
#pragma once

#include "loader/kernel.h"

/* Whether all that had arrived by `asked_ns`, of boot_ns(), has been counted without any help. */
bool received_is_counted(uint64_t asked_ns);
/* For the sandbox's streams in one network namespace, until that is so. See bpf/received.h. */
int received_count(const struct kernel *kernel, const struct sandbox_config *config, int netns,
                   uint64_t asked_ns);
