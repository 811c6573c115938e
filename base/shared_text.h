/* Holds a long text once, however many have it: a thousand sandboxes may have the same policy. */
#pragma once

/* Replaces an allocated text, or NULL, by one that only shared_text_release_at() may free. */
void shared_text_share(char **place);
/* Frees the text at `place`, unless others still share it. It need not be a shared one. */
void shared_text_release_at(void *place);
