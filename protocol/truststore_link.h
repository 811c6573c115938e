/*
 * From root to one sandbox's postern-truststore. Each packet is a `struct truststore_message`, and
 * the link closes after the last.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TRUSTSTORE_PROGRAM "postern-truststore"
#define TRUSTSTORES_MAX 16
/* Of all of a sandbox's together. */
#define TRUSTSTORE_BYTES_MAX (16U << 20)
#define TRUSTSTORE_FILES_MAX 8192U

/*
 * The answer to a store is one of these characters. After the first come lines, with the paths of
 * the mounts below the store, for which its copy has only empty places.
 */
#define TRUSTSTORE_IS_FILLED '+'
#define TRUSTSTORE_HAS_FAILED '-'
#define TRUSTSTORE_ANSWER_MAX 16384

enum truststore_type {
    /* The first: the authority in PEM, a pidfd of the sandbox, and a file to hold until the end. */
    TRUSTSTORE_BEGIN = 1,
    /* A directory as the sandbox would have had it, and the empty one that it has in its place. */
    TRUSTSTORE_OF_BUNDLES,
    TRUSTSTORE_OF_HASHES,  /* the same, where OpenSSL also finds a root by its name's hash */
    TRUSTSTORE_OF_ANCHORS, /* the same, from which the system's tools make the others */
};

struct truststore_message {
    uint8_t type;
    bool is_writable;
};
