/* Sets of capabilities, as the bits that /proc/PID/status shows. */
#pragma once

#include <linux/capability.h>

#include "base/util.h"

#define CAPABILITY(name) (1ULL << CAP_##name)

/* Packet sockets and interface changes get past the cgroup hooks. */
#define CAPABILITIES_BYPASSING (CAPABILITY(NET_RAW) | CAPABILITY(NET_ADMIN))
/* Docker's defaults but NET_RAW. None of them reaches beyond the container. */
#define CAPABILITIES_HARMLESS                                                                      \
    (CAPABILITY(AUDIT_WRITE) | CAPABILITY(CHOWN) | CAPABILITY(DAC_OVERRIDE) | CAPABILITY(FOWNER) | \
     CAPABILITY(FSETID) | CAPABILITY(KILL) | CAPABILITY(MKNOD) | CAPABILITY(NET_BIND_SERVICE) |    \
     CAPABILITY(SETFCAP) | CAPABILITY(SETGID) | CAPABILITY(SETPCAP) | CAPABILITY(SETUID) |         \
     CAPABILITY(SYS_CHROOT))

/* Those that this kernel has. */
uint64_t capabilities_all(void);
/* The bit for "CAP_SYS_NICE" or "sys_nice"; zero for an unknown name. */
uint64_t capability_parse(const char *name);
/* The value of `permit-capabilities`, which may be NULL. */
int capabilities_parse(const char *list, uint64_t *set, struct error *error);
/* What the host's postern.conf permits; none, if that has an error. */
uint64_t capabilities_permitted(void);
/* "CAP_CHOWN, CAP_KILL". The caller frees it. */
char *capabilities_format(uint64_t set);
