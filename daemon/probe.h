/* `postern-daemon --probe`, for `postern doctor`. It attaches, pins and mounts nothing. */
#pragma once

/*
 * Prints the reply to a "config" request. It adds "config_error", unless that is NULL, and what
 * came of loading the kernel programs: "programs_errno", and "programs_error" unless that is 0.
 */
void probe_print(const char *config_error);
