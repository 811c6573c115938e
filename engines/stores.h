/*
 * Where the engines keep a container's files, and which containers are steps of a build. Root needs
 * this much to tell which containers are Postern's, and where it may write.
 *
 * The files of one container are in a directory STORE/ID. A `store` ends in a slash, and may be
 * NULL. The caller frees each text that is returned.
 */
#pragma once

#include "base/json.h"

#define CONTAINER_ID_LEN 64
#define ENGINE_FILE_MAX (32U << 20)
/* In a container's directory, since an image can be removed before its container. */
#define STORED_IMAGE_COPY "%s/postern-image.json"
/* There too, so that it stays confined if its policy file goes. `quarantine` relies on that. */
#define STORED_CONFINED_MARK "%s/postern-confined"

/* Whether the text starts with exactly one full id, as Docker and Podman make them. */
bool container_id_at(const char *text);
/* The ID within the path of a file in STORE/ID, or NULL. `path` may be NULL. */
const char *stores_id_in(const char *path);
/* The STORE of the engine that wrote this OCI config, or NULL. */
char *stores_find(json_object *config, const char *id);
/* The JSON in STORE/ID/NAME, or NULL. */
json_object *stores_read(const char *store, const char *id, const char *name);

/* A directory that lasts just as long as the container; NULL if it is not that engine's. */
char *stores_dockers_directory(const char *store, const char *bundle, const char *id);
char *stores_podmans_directory(const char *store, const char *bundle, const char *id);
/* That of whichever engine it is. */
char *stores_directory(const char *store, const char *bundle, const char *id);

/* Whether this is a RUN step of any builder, by what no Dockerfile can change. */
bool stores_is_build_step(const char *store, const char *bundle, const char *id);
/* Buildah stops reading a step's output when the step ends, but shows the runtime's. */
bool stores_is_buildahs_step(const char *bundle, const char *id);
