/* What postern-compiler can be asked. */
#pragma once

#include "compiler/task.h"

/* Carries out the task's request. A failure goes into its result. */
void operations_run(struct task *task);
