#include "base/json.h"

#include <inttypes.h>
#include <limits.h>

#include "base/file.h"

json_object *json_parse(const char *text, size_t len)
{
    if (len >= INT_MAX)
        return NULL;
    json_tokener *tokener = must(json_tokener_new_ex(64));
    AUTO_JSON json_object *object = json_tokener_parse_ex(tokener, text, (int)len);
    size_t end = json_tokener_get_parse_end(tokener);

    json_tokener_free(tokener);
    if (!json_object_is_type(object, json_type_object) &&
        !json_object_is_type(object, json_type_array))
        return NULL;
    for (; end < len; end++)
        if (text[end] == '\0' || !strchr(" \t\r\n", text[end]))
            return NULL;
    return TAKE(object);
}

int json_read_file(const char *path, size_t max, json_object **object)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = file_read(path, max, &text, &len);

    if (err)
        return err;
    *object = json_parse(text, len);
    return *object ? 0 : -EBADMSG;
}

const char *json_line(json_object *object)
{
    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;

    return must((void *)json_object_to_json_string_ext(object, flags));
}

const char *json_pretty(json_object *object)
{
    int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;

    return must((void *)json_object_to_json_string_ext(object, flags));
}

static size_t count_keys(const char *text)
{
    size_t count = 0;

    for (bool is_quoted = false; *text; text++) {
        count += !is_quoted && *text == ':';
        is_quoted ^= *text == '"';
        text += *text == '\\' && text[1];
    }
    return count;
}

bool json_has_key_twice(const char *text, json_object *parsed)
{
    return count_keys(text) != count_keys(json_line(parsed));
}

void json_print(json_object *object)
{
    puts(json_object_is_type(object, json_type_array) && json_count(object) == 0
             ? "[]"
             : json_pretty(object));
}

json_object *json_get(json_object *object, const char *key, json_type type)
{
    json_object *value = NULL;

    if (!json_object_object_get_ex(object, key, &value) || !json_object_is_type(value, type))
        return NULL;
    return value;
}

const char *json_text(json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return NULL;
    const char *text = json_object_get_string(value);

    return strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

bool json_is_text(json_object *value, const char *text)
{
    return json_text(value) && strcmp(json_text(value), text) == 0;
}

bool json_lists(json_object *object, const char *key, const char *text)
{
    json_object *array = json_get(object, key, json_type_array);

    for (size_t i = 0; i < json_count(array); i++)
        if (json_is_text(json_at(array, i), text))
            return true;
    return false;
}

const char *json_get_text(json_object *object, const char *key)
{
    return json_text(json_get(object, key, json_type_string));
}

bool json_get_flag(json_object *object, const char *key)
{
    return json_object_get_boolean(json_get(object, key, json_type_boolean));
}

int64_t json_get_int(json_object *object, const char *key, int64_t fallback)
{
    json_object *value = json_get(object, key, json_type_int);

    return value ? json_object_get_int64(value) : fallback;
}

uint64_t json_get_id(json_object *object, const char *key)
{
    const char *text = json_get_text(object, key);
    uint64_t id = 0;

    return text && parse_number(text, UINT64_MAX, &id) == 0 ? id : 0;
}

size_t json_count(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

json_object *json_at(json_object *array, size_t index)
{
    return index < json_count(array) ? json_object_array_get_idx(array, index) : NULL;
}

json_object *json_new(void)
{
    return must(json_object_new_object());
}

json_object *json_new_array(void)
{
    return must(json_object_new_array_ext(2));
}

json_object *json_set(json_object *object, const char *key, json_object *value)
{
    must(json_object_object_add(object, key, value) == 0 ? object : NULL);
    return value;
}

json_object *json_push(json_object *array, json_object *value)
{
    must(json_object_array_add(array, value) == 0 ? array : NULL);
    return value;
}

void json_set_text(json_object *object, const char *key, const char *text)
{
    if (text)
        json_set(object, key, must(json_object_new_string(text)));
}

void json_set_flag(json_object *object, const char *key, bool flag)
{
    json_set(object, key, must(json_object_new_boolean(flag)));
}

void json_set_int(json_object *object, const char *key, int64_t number)
{
    json_set(object, key, must(json_object_new_int64(number)));
}

void json_set_id(json_object *object, const char *key, uint64_t id)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, id);
    json_set_text(object, key, text);
}

void json_push_text(json_object *array, const char *text)
{
    json_push(array, must(json_object_new_string(text)));
}

void json_copy_keys(json_object *to, json_object *from, const char *const *keys, size_t count)
{
    json_object *value = NULL;

    for (size_t i = 0; i < count; i++)
        if (json_object_object_get_ex(from, keys[i], &value))
            json_set(to, keys[i], json_object_get(value));
}
