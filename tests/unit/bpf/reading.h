/* Drives bpf/opening.h as the packet hook does. */
#pragma once

#include <string.h>

#include "bpf/opening.h"

struct reading {
    enum opening_result result; /* MORE if the bytes ran out */
    unsigned names;             /* how many times a name was completed */
    size_t used;
    char name[NAME_LEN_MAX + 1];
};

/* In segments of `step` bytes. With a step of 0 it skips nothing. */
static inline struct reading read_stream_as(const unsigned char *bytes, size_t len, size_t step,
                                            bool is_strict, bool ends)
{
    struct opening opening = {.is_strict = is_strict};
    struct reading reading = {.result = OPENING_MORE};

    while (opening.offset < len && reading.result <= OPENING_NAME) {
        size_t left = len - opening.offset, in_segment = step ? step - opening.offset % step : 0;
        bool had_name = opening.has_name;

        __u32 available = (__u32)(in_segment < left ? in_segment : left);
        union stride stride;

        if (!opening_skip(&opening, available) &&
            !(opening_may_skip_header(&opening, available) &&
              opening_skip_header(&opening,
                                  memcpy(&stride, bytes + opening.offset, sizeof(stride)))))
            reading.result = opening_read(&opening, bytes[opening.offset]);
        reading.names += opening.has_name && !had_name;
    }
    if (ends && reading.result <= OPENING_NAME) {
        reading.result = opening_end(&opening);
        reading.names = opening.has_name;
    }
    if (reading.result == OPENING_NAME)
        reading.result = OPENING_MORE;
    reading.used = opening.offset;
    memcpy(reading.name, opening.name, opening.name_len);
    return reading;
}

static inline struct reading read_stream(const unsigned char *bytes, size_t len, size_t step)
{
    return read_stream_as(bytes, len, step, false, false);
}
