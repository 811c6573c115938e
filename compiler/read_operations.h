/* The operations that read a policy's sources, and what an image or a pod brings along. */
#pragma once

#include "compiler/task.h"

/* As source_texts_parse(). */
operation read_sources;
/* Of two normal forms: whether "after" allows no more than "before", as "is_within". */
operation read_within;
/*
 * From the texts "hosts" and "resolv_conf": "hosts", each with a "name" and an "address", and
 * "nameservers" and "search" as in a struct resolv_conf.
 */
operation read_network;
/* The "certificates" in a "text", and their "count". */
operation read_certificates;

/*
 * These two read an image. That is the file "image"; or what the "digest" leads to in a "directory"
 * of blobs; or nothing, with "is_imageless".
 */

/* Those of a container's "labels" that its image has too, as "Labels", if it can be read. */
operation read_labels;
/*
 * The "giver" of a "text", as an enum giver. "environment" is the container's, and "variables" is
 * what its engine has stored of that, if it does. The file "copy" is read in place of the image;
 * where there is none, the result has the "copy" to save.
 */
operation read_giver;
