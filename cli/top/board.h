/* What `postern top` knows: the live sandboxes, and those of their refusals that still stand. */
#pragma once

#include <sys/types.h>

#include "cli/in_force.h"
#include "protocol/event.h"
#include "protocol/labels.h"

#define RATE_SAMPLES 12

/* One row: a destination that some sandboxes were refused. Its texts are escaped. */
struct refusal {
    char *key;
    char *destination;
    char *entry; /* the one that would allow it; or NULL */
    const char *advice;
    struct log_event event; /* the first */
    bool is_muted;
    size_t holders; /* sandboxes for which it stands */

    /* Of those that the filter lets through. board_sum_up() sets these. */
    size_t sandbox_count, denied_count;
    const struct watched *first;
    uint64_t count;
    int64_t last;
    bool is_undercounted;
};

/* One sandbox's part in a row. */
struct part {
    struct refusal *refusal;
    uint64_t count;
    int64_t last;     /* in seconds since 1970 */
    uint64_t judged;  /* the ruleset under which it was last found to stand; or 0 */
    uint8_t standing; /* enum standing */
};

struct watched {
    uint64_t id, ruleset;
    char *name, *state, *secrets;
    bool is_quarantined, is_doubtful, restarts, has_ended;
    int64_t used, limit, period_s;
    uint64_t sent, rates[RATE_SAMPLES]; /* bytes a second, the latest last */
    size_t rate_count;
    struct ARRAY(struct part) parts;
    int64_t crowded_at; /* when one of its refusals last found no row; or 0 */

    /* cli/top/tail.c's place in its log. */
    ino_t inode;
    off_t offset, size;
    bool has_skipped;
};

struct board {
    const char *name;            /* only this sandbox; or NULL */
    const struct labels *labels; /* only those with these */
    char filter[64];

    struct ARRAY(struct watched *) sandboxes;
    struct ARRAY(struct refusal *) refusals; /* in the order of their arrival */
    void *by_id, *by_key;
    struct in_force policies;
    uint64_t fetches_max; /* of policies, in all, until the next look */
    uint64_t sampled_ns;
    int64_t asked_at; /* when the daemon was last asked with success, in seconds since 1970 */
    size_t next_tail;
    struct error trouble; /* why the daemon's figures are old; or empty */
};

void board_free(struct board *board);
/* These two give NULL if there is none. */
struct watched *board_sandbox(const struct board *board, uint64_t id);
struct refusal *board_refusal(const struct board *board, const char *key);
/* Takes it over, as the last row. */
void board_add_refusal(struct board *board, struct refusal *refusal);

/* Asks the daemon. Sandboxes that it no longer has stay, marked, until board_clear(). */
int board_refresh(struct board *board);
/* The busiest first. */
void board_sort(struct board *board);
/* Drops the sandboxes that have ended and the rows that no longer stand, past these places. */
void board_clear(struct board *board, size_t kept_sandboxes, size_t kept_refusals);

bool board_shows_sandbox(const struct board *board, const struct watched *sandbox);
/* Whether a sandbox's part in a row counts, under the filter. */
bool board_shows_part(const struct board *board, const struct watched *sandbox,
                      const struct part *part);
void board_sum_up(struct board *board);
