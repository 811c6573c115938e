/* Which program listens on a Unix socket. Only root may look at the descriptors of processes. */
#pragma once

/*
 * Whether an engine or D-Bus holds the socket with this inode: 1, 0 or a negative errno. A process
 * that is not root must ask root.
 */
extern int (*server_checker)(const char *inode);
