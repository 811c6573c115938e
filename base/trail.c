#include "base/trail.h"

#include <libgen.h>
#include <sys/stat.h>

#include "base/file.h"

#define LINKS_MAX 40

/* Moves `at` on by one name. For a link it stays, and the link's text goes in front of `rest`. */
static int take_step(char **at, const char *name, char **rest, struct texts *links)
{
    AUTO_FREE char *next = xasprintf("%s/%s", (*at)[1] ? *at : "", name);
    struct look look;
    int err = file_looker(next, &look);

    if (err || !S_ISLNK(look.mode)) {
        if (err && err != -ENOENT && err != -ENOTDIR)
            return err;
        free(*at);
        *at = TAKE(next);
        return 0;
    }
    char *longer = xasprintf("%s/%s", look.target, *rest);

    free(*rest);
    *rest = longer;
    if (look.target[0] == '/')
        (*at)[1] = '\0';
    ARRAY_ADD(links, TAKE(next));
    return links->count > LINKS_MAX ? -ELOOP : 0;
}

int path_trail_links(const char *path, struct texts *steps, struct texts *links)
{
    AUTO_FREE char *rest = file_absolute(path);
    AUTO_FREE char *at = xstrdup("/");
    int err = 0;

    while (!err && *rest) {
        size_t len = strcspn(rest, "/"), used = len + (rest[len] == '/');
        AUTO_FREE char *name = must(strndup(rest, len));

        memmove(rest, rest + used, strlen(rest + used) + 1);
        if (!name[0] || strcmp(name, ".") == 0)
            continue;
        ARRAY_ADD(steps, xstrdup(at));
        if (strcmp(name, "..") == 0)
            dirname(at);
        else
            err = take_step(&at, name, &rest, links);
    }
    ARRAY_ADD(steps, TAKE(at));
    return err;
}

int path_trail(const char *path, struct texts *steps)
{
    AUTO(texts_free) struct texts links = {0};

    return path_trail_links(path, steps, &links);
}
