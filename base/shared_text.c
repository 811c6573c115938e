#include "base/shared_text.h"

#include "base/tree.h"

#define SHARED_TEXT_MIN 256 /* a shorter one would save too little */

struct shared_text {
    char *text;
    size_t users;
};

static void *shared_texts;

void shared_text_release_at(void *place)
{
    char *text = *(char **)place;
    struct shared_text *shared = text ? tree_find(&shared_texts, &text, tree_by_name) : NULL;

    if (shared && shared->text == text) {
        if (--shared->users > 0)
            return;
        tree_remove(&shared_texts, shared, tree_by_name);
        free(shared);
    }
    free(text);
}

void shared_text_share(char **place)
{
    if (!*place || strlen(*place) < SHARED_TEXT_MIN)
        return;
    struct shared_text *shared = tree_find(&shared_texts, place, tree_by_name);

    if (!shared) {
        shared = xcalloc(1, sizeof(*shared));
        shared->text = xstrdup(*place);
        tree_add(&shared_texts, shared, tree_by_name);
    }
    shared->users++;
    shared_text_release_at(place);
    *place = shared->text;
}
