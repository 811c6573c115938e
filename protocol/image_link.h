/* What the compiler tells of a container's image. */
#pragma once

#define IMAGE_FILE_MAX (32U << 20)

/* Who gave a container a variable or an argument. */
enum giver {
    GIVER_OPERATOR, /* which includes whoever wrote a pod, or a bundle of no known engine */
    GIVER_IMAGE,
    GIVER_LINK,
    GIVER_UNKNOWN, /* the image cannot be read */
};
