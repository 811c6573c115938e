/*
 * Who owns the log. PATH_LOG stays root's, so nobody else can put anything in the place of
 * daemon.log or of a directory. The directories in it, with their files, are the recorder's.
 */
#pragma once

#include "base/launch.h"

/* Makes the directories, and hands over what an earlier release left. `readers` is a group, or 0.
 */
void log_give_to(struct account recorder, gid_t readers);
