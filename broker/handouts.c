#include "broker/handouts.h"

#include <ctype.h>

#include "broker/ledger.h"
#include "broker/query.h"
#include "policies/paths.h"

/* The kinds of entries. A field's kind is its name in lower case, which has no space. */
#define COOKIE "a cookie"
#define COOKIE_WITH_VALUE "a cookie that held the value"
#define OUR_COOKIE "a cookie from a bare request"
#define TOKEN_SERVICE "a token service"

#define LFS_TYPE "application/vnd.git-lfs+json"

/* ---- Fields ---- */

static char *kind_of_field(const char *name)
{
    char *kind = xstrdup(name);

    for (char *c = kind; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return kind;
}

/* A registry gives the token alone, and its client adds the scheme. */
static const char *without_bearer(const char *value)
{
    return strncasecmp(value, "Bearer ", strlen("Bearer ")) == 0 ? value + strlen("Bearer ")
                                                                 : value;
}

static void add_field(const char *placeholder, const char *name, const char *value)
{
    AUTO_FREE char *kind = kind_of_field(name);

    if (value && !field_is_standard(name))
        ledger_add(placeholder, kind, without_bearer(value));
}

bool handouts_has_field(const char *placeholder, const char *name, const char *value)
{
    AUTO_FREE char *kind = kind_of_field(name);

    return ledger_has(placeholder, kind, without_bearer(value));
}

/* ---- Cookies ---- */

/* Clients differ on whether they send the blanks and the quotes back. */
static char *bare_cookie(const char *text)
{
    char *bare = xcalloc(strcspn(text, ";") + 1, 1), *end = bare;

    for (; *text && *text != ';'; text++)
        if (!strchr(" \t\"", *text))
            *end++ = *text;
    return bare;
}

void handouts_read_cookies(const char *placeholder, bool is_bare, const struct head *reply)
{
    ARRAY_EACH (field, &reply->fields) {
        if (field->kind != FIELD_SET_COOKIE)
            continue;
        AUTO_FREE char *sent = bare_cookie(field_value(reply, field));
        AUTO_FREE char *shown = bare_cookie(field_text(reply, field));

        ledger_add(placeholder, strcmp(sent, shown) == 0 ? COOKIE : COOKIE_WITH_VALUE, shown);
        if (is_bare)
            ledger_add(placeholder, OUR_COOKIE, shown);
    }
}

struct known_cookie handouts_find_cookie(const char *placeholder, const char *cookie)
{
    AUTO_FREE char *bare = bare_cookie(cookie);
    bool held_value = ledger_has(placeholder, COOKIE_WITH_VALUE, bare);

    return (struct known_cookie){held_value || ledger_has(placeholder, COOKIE, bare), held_value,
                                 ledger_has(placeholder, OUR_COOKIE, bare)};
}

/* ---- Registries ---- */

static char *name_service(const struct target *target, const char *path)
{
    char host[NAME_LEN_MAX + 1];

    return xasprintf("%s:%u%.*s", target_host(target, host), target->port ?: PORT_HTTPS,
                     (int)strcspn(path, "?"), path);
}

/* Only the first realm counts: the parameters after it may repeat what was asked for. */
static void read_realm(const char *challenge)
{
    static const char start[] = "realm=\"https://";
    const char *realm = strstr(challenge, "realm=");
    struct target target;

    if (challenge == without_bearer(challenge) || !realm || !text_starts_with(realm, start))
        return;
    AUTO_FREE char *url =
        must(strndup(realm + strlen(start), strcspn(realm + strlen(start), "\"")));
    const char *path = strchr(url, '/');

    if (!path || !target_parse(url, (size_t)(path - url), &target))
        return;
    AUTO_FREE char *service = name_service(&target, path);

    ledger_add("", TOKEN_SERVICE, service);
}

/* Behind a proxy, a registry may make its realm of what such a header says. */
bool handouts_can_believe_challenge(const struct head *request)
{
    ARRAY_EACH (field, &request->fields)
        if ((field->kind == FIELD_PLAIN && strcasestr(field_name(request, field), "forward")) ||
            field->kind == FIELD_PATH_OVERRIDE)
            return false;
    return true;
}

void handouts_read_challenge(const char *path, const struct head *reply)
{
    if (reply->status != 401 || !memmem(path, strcspn(path, "?"), "/v2/", strlen("/v2/")))
        return;
    ARRAY_EACH (field, &reply->fields)
        if (field_is_called(field_name(reply, field), "www-authenticate"))
            read_realm(field_value(reply, field));
}

static bool is_token_service(const struct target *target, const char *path)
{
    AUTO_FREE char *service = name_service(target, path);

    return ledger_has("", TOKEN_SERVICE, service);
}

/* ---- Bodies ---- */

/* A body, or any other parameter, could sign in as somebody else, who would then get the token. */
enum handout_source handouts_expect(const struct target *target, const char *method,
                                    const char *path, const struct head *head)
{
    static const char *const of_token[] = {"service",   "scope",         "account",
                                           "client_id", "offline_token", NULL};

    if (strcmp(method, "POST") == 0)
        return text_ends_with(path, GIT_LFS_BATCH) && !strchr(path, '?') &&
                       text_starts_with(head_find(head, FIELD_CONTENT_TYPE) ?: "", LFS_TYPE)
                   ? HANDS_OUT_ACTIONS
                   : HANDS_OUT_NOTHING;
    return strcmp(method, "GET") == 0 && !head_has_content(head) &&
                   head_find(head, FIELD_AUTHORIZATION) &&
                   query_has_only(strchr(path, '?'), of_token) && is_token_service(target, path)
               ? HANDS_OUT_TOKEN
               : HANDS_OUT_NOTHING;
}

bool handouts_are_in(enum handout_source source, const struct head *reply)
{
    const char *type = head_find(reply, FIELD_CONTENT_TYPE) ?: "json";

    return source != HANDS_OUT_NOTHING && reply->status == 200 && strstr(type, "json");
}

static void read_actions(const char *placeholder, json_object *actions)
{
    static const char *const names[] = {"download", "upload", "verify"};

    for (size_t i = 0; i < COUNT(names); i++) {
        json_object *fields =
            json_get(json_get(actions, names[i], json_type_object), "header", json_type_object);

        if (!fields)
            continue;
        json_object_object_foreach (fields, name, value)
            add_field(placeholder, name, json_text(value));
    }
}

void handouts_read_body(const char *placeholder, enum handout_source source, json_object *body)
{
    json_object *objects = json_get(body, "objects", json_type_array);

    if (source == HANDS_OUT_TOKEN) {
        add_field(placeholder, "authorization", json_get_text(body, "token"));
        add_field(placeholder, "authorization", json_get_text(body, "access_token"));
    }
    for (size_t i = 0; source == HANDS_OUT_ACTIONS && i < json_count(objects); i++)
        read_actions(placeholder, json_get(json_at(objects, i), "actions", json_type_object));
}
