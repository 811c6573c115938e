/*
 * How a row of traffic grew: a text of marks "TIME:CONNECTIONS:SENT:RECEIVED", oldest first and
 * with spaces between. Each has the row's totals as they stood at that time, in seconds since 1970.
 */
#pragma once

#include "base/util.h"

#define TIMELINE_SUMS 3

struct timeline_mark {
    int64_t time;
    int64_t sums[TIMELINE_SUMS];
};

/*
 * `before`, which may be NULL, with `mark` added unless nothing has changed. While the row was in
 * use, marks stay `coarseness` minutes apart at most in the hour before `now`, and as many hours
 * before that. The caller frees it.
 */
char *timeline_add(const char *before, struct timeline_mark mark, int64_t now, int64_t coarseness);
/* The last mark from before that time; or one of zeros. */
struct timeline_mark timeline_before(const char *timeline, int64_t time);
