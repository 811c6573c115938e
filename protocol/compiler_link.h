/*
 * How root has postern-compiler read a text that it must not read itself. One process serves one
 * request, over a SOCK_SEQPACKET pair, and each packet begins with one of the bytes below.
 *
 * A request is a JSON object with an "op", which compiler/operations.c lists, and some files. So is
 * a result, which has "error" and "code" if it is a failure. The compiler may have been taken over
 * by what it read, so root trusts no more of a result than that request's author could have asked
 * for.
 */
#pragma once

#include "base/addr.h"
#include "base/json.h"
#include "base/launch.h"
#include "base/message.h"

#define COMPILER_PROGRAM "postern-compiler"
#define COMPILER_SECONDS_MAX 30
#define COMPILER_FILE_MAX (256U << 20)

/* A request may list this among its files. It holds a struct interface for each of the host's. */
#define COMPILER_INTERFACES "interfaces"

/* The input "grants" has one of these for each granted name, and then its chain with a NUL. */
struct listed_grant {
    struct addr addr;
    uint32_t expires_s, is_from_hosts;
};

enum compiler_packet {
    COMPILER_REQUEST = 'Q', /* from root; fds: the JSON, and then the inputs */
    COMPILER_TAKEN = 'T',   /* it has begun */
    COMPILER_WANTS = 'W',   /* a path follows, and root answers with an errno, or 0 and the file */
    COMPILER_RESULT = 'R',  /* fds: the JSON, and then the outputs; all sealed files in memory */
};

/*
 * Root's side. The compiler may open the paths in the request's array "files", those below its
 * "directory", and the includes in PATH_POLICIES.
 */
struct compiler_call {
    int link;
    json_object *request;
    int (*open_listed)(const char *path); /* for those "files", in place of file_open(); or NULL */
    size_t result_max;                    /* the bytes of JSON that root is willing to parse */
    bool is_taken;
    json_object *result;
    struct message_fds outputs;
};

void compiler_call_free(struct compiler_call *call);
struct account compiler_account(void);

int compiler_send(struct compiler_call *call, const int *inputs, size_t count);
/* Handles one packet. Returns -EAGAIN until the call has ended, and then how it ended. */
int compiler_step(struct compiler_call *call, struct error *error);

/* The whole of a call, in a process that is started for it. The caller sets `request` and
 * `result_max`. */
int compiler_run(struct compiler_call *call, const int *inputs, size_t count, struct error *error);
