/*
 * From root to one sandbox's postern-truststore. Each packet is a `struct truststore_message`. The
 * answer to the last is the text of an error, or a single NUL.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TRUSTSTORE_PROGRAM "postern-truststore"
#define TRUSTSTORES_MAX 16
#define TRUSTSTORE_MIB 64
#define TRUSTSTORE_FILES 16384

enum truststore_type {
    /* A directory as the sandbox would have had it, and the empty one that it has in its place. */
    TRUSTSTORE_OF_BUNDLES = 1,
    TRUSTSTORE_OF_HASHES,  /* the same, where OpenSSL also finds a root by its name's hash */
    TRUSTSTORE_OF_ANCHORS, /* the same, from which the system's tools make the others */
    /* The last: the authority in PEM, a pidfd of the sandbox, and a file to hold until the end. */
    TRUSTSTORE_BEGIN,
};

struct truststore_message {
    uint8_t type;
    bool is_writable;
};
