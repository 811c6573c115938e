/*
 * What `postern top` asks before it changes anything. A question holds copies, so that nothing a
 * sandbox does between the look and the answer can change what is answered.
 */
#pragma once

#include "cli/top/board.h"
#include "cli/top/page.h"

enum lifetime {
    LIFETIME_MINUTES,
    LIFETIME_SANDBOX,
    LIFETIME_KEPT,
    LIFETIME_COUNT,
};

struct candidate {
    uint64_t id;
    char *name;
    bool restarts, is_left_out;
};

struct question {
    bool is_open;
    char *entry; /* to allow; or NULL, for a quarantine */
    char *key;   /* of its row */
    enum lifetime lifetime;
    struct ARRAY(struct candidate) candidates;
    size_t shown; /* so many of them were on the page, and the answer is about no others */
    size_t at;    /* the one that a key would leave out */
};

void question_close(struct question *question);
/* For a row's sandboxes that the filter lets through. If it stays closed, `answer` says why. */
void question_approve(struct question *question, const struct board *board,
                      const struct refusal *refusal, struct error *answer);
/* For one sandbox, or if that is NULL, for those of a row. */
void question_quarantine(struct question *question, const struct board *board,
                         const struct watched *sandbox, const struct refusal *refusal,
                         struct error *answer);
void question_draw(struct question *question, struct page *page);
/* Does it, and closes the question. Returns whether all went well. */
bool question_carry_out(struct question *question, struct board *board, struct error *answer);
