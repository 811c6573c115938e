/* What the broker asks of TCP. */
#pragma once

#include "base/util.h"

/* For a new socket. It bounds what the kernel holds for a peer that has stopped. */
void socket_prepare(int fd, bool is_to_server);
/*
 * For one that has received much from a server. Returns whether its buffer may go on growing, as
 * that of a few may. socket_give_up_growth() must then follow at its end.
 */
bool socket_ask_for_growth(int fd);
void socket_give_up_growth(void);
/* How many of its bytes the server has acknowledged; UINT64_MAX if that cannot be told. */
uint64_t socket_acknowledged(int fd);
/* So that closing it sends a reset. */
void socket_reset_at_close(int fd);
