/*
 * What stands between a secret's host and the sandbox, for one reply. It takes out each form of a
 * value that went into the request, and notes what the host hands out.
 *
 * A textual body is decoded, and passed on without its coding. Its length may change, so a short
 * one waits with its head for the new length, and any other goes without one.
 */
#pragma once

#include "broker/decoder.h"
#include "broker/handouts.h"
#include "broker/queue.h"
#include "broker/scrub.h"
#include "broker/slice.h"

#define SCREEN_WHOLE_MAX (64U << 10)

/* Where the reply goes. */
struct outlet {
    void (*send_head)(void *context);
    scrub_output *send_data;
    bool (*is_full)(void *context);
};

enum screen_mode {
    SCREEN_PASSES,   /* nothing was lent, or it is no text */
    SCREEN_COLLECTS, /* the head waits for the body */
    SCREEN_STREAMS,
    SCREEN_REFUSES, /* an answer of the broker's takes its place */
};

struct screen {
    /* The gate sets these. */
    struct scrub scrub;
    char *signer; /* the placeholder in whose name the request went out; or NULL */
    uint8_t loan; /* as in struct log_request */
    bool is_bare; /* as for handouts_read_cookies() */
    enum handout_source source;
    const char *path; /* of the request, if a challenge in its reply can be believed */
    const struct outlet *outlet;
    void *context;

    enum screen_mode mode;
    bool is_for_head;
    struct slice slice;
    struct head *head;
    struct decoder *decoder;
    struct queue waiting; /* what is yet to be decoded, or what has been collected */
    json_tokener *reader; /* for `source` */
    size_t read_len;
};

enum screen_state {
    SCREEN_GOES_ON,
    SCREEN_IS_DONE,
    SCREEN_HAS_FAILED, /* the rest cannot be decoded, or is a part with the value in it */
};

void screen_free(struct screen *screen);
/* About how much memory it holds. It may be NULL. */
size_t screen_weight(const struct screen *screen);
/* Once a value is in the request: asks the server for a reply that can be searched. */
void screen_prepare_request(struct screen *screen, const char *method, struct head *head);
/* For each head, interim ones too. It keeps the last, and sends that when it can. */
void screen_take_head(struct screen *screen, struct head *head, bool is_final);
void screen_take_data(struct screen *screen, const char *data, size_t len);
/* After each of those two, and whenever the outlet has room. `trailers` is NULL until the end. */
enum screen_state screen_go_on(struct screen *screen, struct head *trailers);
