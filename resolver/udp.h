/* Queries over UDP. */
#pragma once

/* The callback for a tenant's readable UDP socket. */
void udp_receive(int fd, short what, void *tenant);
