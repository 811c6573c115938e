/*
 * Accepting connections. Past the budget they wait in the kernel's queue, and those that are idle
 * make way for them.
 */
#pragma once

void lobby_listen(int fd);
/* Accepts some of those that wait, as far as there is room. */
void lobby_admit(void);
