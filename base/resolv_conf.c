#include "base/resolv_conf.h"

#include "base/file.h"

struct resolv_conf resolv_conf_parse(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text ? text : "");
    struct resolv_conf conf = {xcalloc(strlen(copy) + 1, 1), xcalloc(strlen(copy) + 1, 1), 0};
    char *end = conf.nameservers;

    for (char *rest = copy; rest;) {
        char *line = strsep(&rest, "\n"), *words = NULL;

        line[strcspn(line, "#;")] = '\0';
        const char *key = strtok_r(line, " \t\r", &words) ?: "";
        const char *value = strtok_r(NULL, " \t\r", &words);

        if (value && strcmp(key, "nameserver") == 0)
            end = stpcpy(stpcpy(end, value), " ");
        /* The last such line counts. */
        for (char *to = conf.search;
             value && (strcmp(key, "search") == 0 || strcmp(key, "domain") == 0);
             value = strtok_r(NULL, " \t\r", &words))
            to = stpcpy(stpcpy(to, value), " ");
    }
    return conf;
}

struct resolv_conf resolv_conf_read(const char *path)
{
    AUTO_FREE char *text = NULL;
    int err = file_read(path, RESOLV_CONF_BYTES_MAX, &text, NULL);
    struct resolv_conf conf = resolv_conf_parse(text);

    conf.err = err;
    return conf;
}

void resolv_conf_free(struct resolv_conf *conf)
{
    free(TAKE(conf->nameservers));
    free(TAKE(conf->search));
}
